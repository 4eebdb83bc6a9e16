// Agent is Go's part in the cross-language tests and in the benchmarks of clients.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"strconv"
	"strings"

	"opd.example/opd"
)

const usage = "usage: agent host | call OP N [PATH] | bench-add ROUNDS | bench-echo ROUNDS | bench-transfer BYTES"

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func main() {
	log.SetFlags(0)
	ctx := context.Background()
	connect := func() *opd.Client { return must(opd.Connect(ctx)) }
	number := func(i int) int { return must(strconv.Atoi(os.Args[i])) }
	is := func(command string, operands int) bool { return len(os.Args) == 2+operands && os.Args[1] == command }
	switch {
	case is("host", 0):
		host(ctx, connect())
	case is("call", 2), is("call", 3):
		call(ctx, os.Args[2], number(3), os.Args[4:])
	case is("bench-add", 1):
		benchAdd(ctx, connect(), number(2))
	case is("bench-transfer", 1):
		benchTransfer(ctx, connect(), number(2))
	case is("bench-echo", 1):
		benchEcho(ctx, number(2))
	case is("serve-echo", 1):
		serveEcho(os.Args[2])
	default:
		log.Fatal(usage)
	}
}

func awaitEndOfInput() { must(io.Copy(io.Discard, os.Stdin)) }

func host(ctx context.Context, c *opd.Client) {
	serve := func(name, args string, function any) {
		must(c.Define(ctx, name+args+" -> Tensor"))
		must(c.Kernel(ctx, name, "CPU", function))
	}
	serve("go::twice", "(Tensor x)", func(x opd.Array[float32]) opd.Array[float32] {
		for i := range x.Data {
			x.Data[i] *= 2
		}
		return x
	})
	serve("go::fail", "(Tensor x)", func(*opd.Tensor) (*opd.Tensor, error) { return nil, errors.New("boom") })
	serve("go::relay", "(Tensor x, str path)", func(ctx context.Context, x *opd.Tensor, path string) (*opd.Tensor, error) {
		y, err := c.Call(ctx, "mul", x, 10)
		if err == nil {
			defer y.Free()
			y, err = c.Call(ctx, "add", y, 4)
		}
		if err != nil || path == "" {
			return y, err
		}
		defer y.Free()
		next, rest, _ := strings.Cut(path, " ")
		return c.Call(ctx, next+"::relay", y, rest)
	})
	fmt.Println("ready")
	awaitEndOfInput()
}

func call(ctx context.Context, op string, count int, path []string) {
	x := make([]float32, count)
	for i := range x {
		x[i] = float32(i + 1)
	}
	args := []any{opd.Array[float32]{Data: x}}
	for _, text := range path {
		args = append(args, text)
	}
	y, err := callAndRead(ctx, op, args)
	if failure, ok := errors.AsType[*opd.Error](err); ok {
		fmt.Printf("error %d %s\n", failure.Code, failure.Message)
	} else {
		fmt.Printf("ok %.0f %.0f\n", y[0], y[len(y)-1])
	}
}

func callAndRead(ctx context.Context, op string, args []any) ([]float32, error) {
	c, err := opd.Connect(ctx)
	if err != nil {
		return nil, err
	}
	defer c.Close()
	y, err := c.Call(ctx, op, args...)
	if err != nil {
		return nil, err
	}
	return opd.Read[float32](ctx, y)
}
