package opd_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"opd.example/opd"
	"opd.example/opd/opdv1"
)

func TestReportsDescribeTheDaemon(t *testing.T) {
	c := connect(t, "--max-depth", "77")
	info := must(c.Info(ctx))
	equal(t, info.Version, opd.Version)
	equal(t, info.Limits["max_depth"], int64(77))
	equal(t, slices.Contains(must(c.Ops(ctx)), "aten::relu"), true)
	equal(t, must(c.Schema(ctx, "relu")), "aten::relu(Tensor self) -> Tensor")
	equal(t, must(c.Table(ctx, "relu"))["CPU"], opd.Slot{Kind: "kernel"})
}

func TestTheDefaultSocketIsWhereTheDaemonPutsIt(t *testing.T) {
	folder := shortFolder(t)
	t.Setenv("OPD_SOCKET", folder+"/named.sock")
	t.Setenv("XDG_RUNTIME_DIR", folder+"/run")
	t.Setenv("TMPDIR", folder)
	fails(t, errorOf(opd.Connect(ctx)), opd.ErrUnavailable, folder+"/named.sock (no such file or directory); start one with `opd`")
	t.Setenv("OPD_SOCKET", "")
	fails(t, errorOf(opd.Connect(ctx)), opd.ErrUnavailable, folder+"/run/opd.sock")
	t.Setenv("XDG_RUNTIME_DIR", "")
	private := fmt.Sprintf("%s/opd-%d", folder, os.Geteuid())
	check(os.Mkdir(private, 0o700))
	startDaemonAt(t, private+"/opd.sock")
	must(opd.Connect(ctx)).Close()
	check(os.Chmod(private, 0o755))
	fails(t, errorOf(opd.Connect(ctx)), opd.ErrPermissionDenied, private+" must be a folder of this user's")
}

func listen(t *testing.T) (net.Listener, opd.ConnectOption) {
	socket := filepath.Join(shortFolder(t), "other.sock")
	listener := must(net.Listen("unix", socket))
	t.Cleanup(func() { listener.Close() })
	return listener, opd.Socket(socket)
}

type futureDaemon struct {
	opdv1.UnimplementedDispatcherServer
}

func (futureDaemon) Session(stream opdv1.Dispatcher_SessionServer) error {
	welcome := &opdv1.Welcome{Version: "9.0.0", Protocol: 7}
	return stream.Send(&opdv1.SessionResponse{Body: &opdv1.SessionResponse_Welcome{Welcome: welcome}})
}

func TestAnotherProtocolIsRefusedWithBothVersions(t *testing.T) {
	listener, socket := listen(t)
	server := grpc.NewServer()
	opdv1.RegisterDispatcherServer(server, futureDaemon{})
	go server.Serve(listener)
	defer server.Stop()
	fails(t, errorOf(opd.Connect(ctx, socket)), opd.ErrFailedPrecondition,
		"speaks protocol 7, and this package (opd "+opd.Version+") speaks protocol 1")
}

func TestConnectingToASilentSocketEndsWithTheContext(t *testing.T) {
	_, socket := listen(t)
	brief, cancel := context.WithTimeout(ctx, 20*time.Millisecond)
	defer cancel()
	fails(t, errorOf(opd.Connect(brief, socket)), context.DeadlineExceeded, "other.sock")
}

func TestErrorsWorkWithErrorsAndStatus(t *testing.T) {
	err := fmt.Errorf("wrapped: %w", errorOf(connect(t).Call(ctx, "test::missing")))
	fails(t, err, opd.ErrNotFound, "test::missing")
	equal(t, errors.Is(err, opd.ErrInvalidArgument), false)
	equal(t, status.Code(err), codes.NotFound)
	failure, _ := errors.AsType[*opd.Error](err)
	equal(t, failure.Code, codes.NotFound)
}

func TestWhenTheDaemonDiesCallsFailAndItsSuccessorRefusesOldTensors(t *testing.T) {
	d := startDaemon(t)
	c := d.connect(t)
	old := must(c.Tensor(ctx, []float32{1}))
	entered, _ := hostGate(c)
	var pending []chan error
	for range 10 {
		pending = append(pending, inBackground(func() error { return errorOf(c.Call(ctx, "test::gate", old)) }))
		<-entered
	}
	check(d.process.Kill())
	for _, call := range pending {
		fails(t, <-call, opd.ErrUnavailable, "the connection to the daemon has ended")
	}
	<-c.Done()

	eventually(t, "the daemon is gone", func() bool {
		return status.Code(errorOf(opd.Connect(ctx, opd.Socket(d.socket)))) == codes.Unavailable
	})
	next := startDaemonAt(t, d.socket).connect(t)
	fresh := must(next.Tensor(ctx, []float32{2}))
	fails(t, errorOf(next.Call(ctx, "neg", old)), opd.ErrInvalidArgument, "neg: argument 0: the tensor belongs to another client")
	fails(t, errorOf(opd.Read[float32](ctx, old)), opd.ErrUnavailable, "")
	old.Free()
	holds[float32](t, fresh, 2)
}

func TestCloseFailsPendingCallsAndEndsWhatTheClientHeld(t *testing.T) {
	d := startDaemon(t)
	c, other := d.connect(t), d.connect(t)
	entered, _ := hostGate(c)
	x := must(c.Tensor(ctx, 1))
	call := inBackground(func() error { return errorOf(c.Call(ctx, "test::gate", x)) })
	<-entered
	check(c.Close())
	check(c.Close())
	fails(t, <-call, opd.ErrUnavailable, "the client is closed")
	eventually(t, "nothing is left", func() bool { return isAlone(other) })
}

func TestACancelledCallReturnsAtOnceAndLeaksNothing(t *testing.T) {
	c := connect(t)
	entered, open := hostGate(c)
	cancellable, cancel := context.WithCancel(ctx)
	call := inBackground(func() error { return errorOf(c.Call(cancellable, "test::gate", counting(1<<18), opd.Stream(1))) })
	<-entered
	cancel()
	fails(t, <-call, context.Canceled, "")
	eventually(t, "the frame has ended", func() bool { return must(c.Stats(ctx)).Frames == 0 })
	close(open)
	must(c.Call(ctx, "neg", 1, opd.Stream(1))).Free()
	equal(t, must(c.Stats(ctx)).Handles, int64(0))
}

func TestADeadlineEndsTheCallInTheDaemon(t *testing.T) {
	c := connect(t, "--kernel-timeout", "600000")
	hostGate(c)
	err := errorOf(c.Call(ctx, "test::gate", []int{1}, opd.Timeout(30*time.Millisecond)))
	fails(t, err, context.DeadlineExceeded, "")
	fails(t, err, opd.ErrDeadlineExceeded, "")
	eventually(t, "the frame has ended", func() bool { return must(c.Stats(ctx)).Frames == 0 })
}

func TestACallWaitsForASlowOneOnlyInTheSameStream(t *testing.T) {
	c := connect(t)
	entered, open := hostGate(c)
	slow := inBackground(func() error { return errorOf(c.Call(ctx, "test::gate", []int{1}, opd.Stream(5))) })
	<-entered
	for range 1500 { // more than there are lanes
		must(c.Call(ctx, "neg", 1))
	}
	fails(t, errorOf(c.Call(ctx, "neg", 1, opd.Stream(5), opd.Timeout(30*time.Millisecond))), opd.ErrDeadlineExceeded, "")
	close(open)
	check(<-slow)
}

func TestCallsPastTheDaemonsLimitsWaitAndAllSucceed(t *testing.T) {
	c := connect(t, "--max-pending", "64", "--max-streams", "16")
	host(c, "test::next(Tensor x) -> Tensor", func(ctx context.Context, x *opd.Tensor) (*opd.Tensor, error) {
		return c.Call(ctx, "add", x, 1)
	})
	var callers sync.WaitGroup
	for i := range int64(1000) {
		callers.Go(func() { holds(t, must(c.Call(ctx, "test::next", []int64{i})), i+1) })
	}
	callers.Wait()
}
