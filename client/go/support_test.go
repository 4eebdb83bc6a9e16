package opd_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"syscall"
	"testing"
	"time"

	"opd.example/opd"
)

var ctx = context.Background()

type floats = opd.Array[float32]

// must is for the steps that a test is not about.
func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func errorOf[T any](_ T, err error) error { return err }

type daemon struct {
	socket  string
	process *os.Process
}

// shortFolder has a name that leaves room in a socket's path.
func shortFolder(t *testing.T) string {
	folder := must(os.MkdirTemp("", "opd"))
	t.Cleanup(func() { os.RemoveAll(folder) })
	return folder
}

func startDaemon(t *testing.T, flags ...string) daemon {
	return startDaemonAt(t, filepath.Join(shortFolder(t), "opd.sock"), flags...)
}

func startDaemonAt(t *testing.T, socket string, flags ...string) daemon {
	program := filepath.Join(cmp.Or(os.Getenv("OPD_BUILD"), "../../build"), "opd")
	command := exec.Command(program, append(flags, "--socket", socket)...)
	command.Env = append(os.Environ(), "OPD_TCP=", "OPD_GROUP=")
	var output strings.Builder
	command.Stderr = &output
	command.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	check(command.Start())
	t.Cleanup(func() {
		command.Process.Signal(syscall.SIGTERM)
		if err := command.Wait(); err != nil && err.Error() != "signal: killed" {
			t.Errorf("the daemon: %v\n%s", err, &output)
		}
	})
	eventually(t, "the daemon listens", func() bool {
		c, err := opd.Connect(ctx, opd.Socket(socket))
		return err == nil && c.Close() == nil
	})
	return daemon{socket, command.Process}
}

func (d daemon) connect(t *testing.T) *opd.Client {
	c := must(opd.Connect(ctx, opd.Socket(d.socket)))
	t.Cleanup(func() { c.Close() })
	return c
}

func connect(t *testing.T, flags ...string) *opd.Client { return startDaemon(t, flags...).connect(t) }

// host defines an operator and serves it at CPU.
func host(c *opd.Client, schema string, function any, options ...opd.RegisterOption) *opd.Registration {
	must(c.Define(ctx, schema))
	name, _, _ := strings.Cut(schema, "(")
	return must(c.Kernel(ctx, name, "CPU", function, options...))
}

// hostGate serves test::gate, which tells of each call and then waits for `open` to be closed.
func hostGate(c *opd.Client) (entered, open chan struct{}) {
	entered, open = make(chan struct{}, 1<<16), make(chan struct{})
	host(c, "test::gate(Tensor x) -> Tensor", func(ctx context.Context, x *opd.Tensor) *opd.Tensor {
		entered <- struct{}{}
		select {
		case <-open:
		case <-ctx.Done():
		}
		return x
	})
	return entered, open
}

// isAlone says whether the daemon has only this client, which holds nothing.
func isAlone(c *opd.Client) bool {
	return reflect.DeepEqual(must(c.Stats(ctx)), opd.Stats{Connections: 1})
}

func inBackground(work func() error) chan error {
	done := make(chan error, 1)
	go func() { done <- work() }()
	return done
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func equal(t *testing.T, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %.500s, want %.500s", fmt.Sprintf("%#v", got), fmt.Sprintf("%#v", want))
	}
}

func holds[T opd.Element](t *testing.T, tensor *opd.Tensor, want ...T) {
	t.Helper()
	equal(t, must(opd.Read[T](ctx, tensor)), append([]T{}, want...))
}

func fails(t *testing.T, err, kind error, text string) {
	t.Helper()
	if !errors.Is(err, kind) || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want %v with %q", err, kind, text)
	}
}

func counting(count int) []float32 {
	numbers := make([]float32, count)
	for i := range numbers {
		numbers[i] = float32(i)
	}
	return numbers
}
