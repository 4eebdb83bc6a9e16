package opd_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"opd.example/opd"
)

func TestAKernelGetsEachTypeOfTheSchema(t *testing.T) {
	d := startDaemon(t)
	host(d.connect(t), `test::all(Tensor x, Tensor? a, Tensor?[] b, int[2] c=3, SymInt[]? d=None, Scalar e=2, `+
		`Scalar f=2, *, str g="a, \"b) -> c", ScalarType? h=None, bool i=True) -> (str text, Tensor[] none, int? nothing)`,
		func(x floats, a *floats, b []*opd.Tensor, c []int, d *[]int64, e float64, f any, g string, h *string, i bool) (string, []floats, *int) {
			return fmt.Sprintf("%v %v %v %v %v %v %T %v %v %v", x, a, b, c, d, e, f, g, *h, i), nil, nil
		})
	results := must(d.connect(t).CallAll(ctx, "test::all", []float32{1}, nil, []any{nil, []int8{2}}, opd.Kw("h", "int8")))
	equal(t, results, []any{`{[1] [1] cpu} <nil> [<nil> tensor([2], dtype=int8)] [3 3] <nil> 2 int64 a, "b) -> c int8 true`, []any{}, nil})
}

func TestAKernelThatDoesNotFitTheSchemaIsRefused(t *testing.T) {
	c := connect(t)
	must(c.Define(ctx, "test::f(Tensor(a) x, int? n) -> Tensor(a)"))
	for text, function := range map[string]any{
		"test::f: argument 'x': schema says Tensor, kernel takes []float32": func([]float32, *int) floats { panic(0) },
		"test::f: argument 'n': schema says int?, kernel takes int":         func(floats, int) floats { panic(0) },
		"argument 'n': schema says int?, kernel has no parameter for it":    func(floats) floats { panic(0) },
		"schema has 2 arguments, kernel takes 3":                            func(a, b, c any) floats { panic(0) },
		"schema has 1 returns, kernel gives 0":                              func(a, b any) error { panic(0) },
		"result 0: schema says Tensor, kernel gives string":                 func(a, b any) string { panic(0) },
	} {
		fails(t, errorOf(c.Kernel(ctx, "test::f", "CPU", function)), opd.ErrInvalidArgument, text)
	}
	fails(t, errorOf(c.Kernel(ctx, "test::f", "CPU", nil)), opd.ErrInvalidArgument, "expected a function")
}

func TestANumberGivenForATensorTakesTheKernelsDType(t *testing.T) {
	c := connect(t)
	host(c, "test::first(Tensor x, Tensor y) -> Tensor", func(x opd.Array[int8], _ *opd.Tensor) opd.Array[int8] { return x })
	equal(t, must(c.Call(ctx, "test::first", 3, []int{0})).String(), "tensor(3, dtype=int8)")
	for _, x := range []any{300, 0.5, []float32{1}} {
		fails(t, errorOf(c.Call(ctx, "test::first", x, []int{0})), opd.ErrInvalidArgument, "argument 'x': expected a tensor of int8")
	}
}

func TestAKernelsFailureReachesItsCaller(t *testing.T) {
	c := connect(t)
	var body func() (floats, error)
	bodies := make(chan func() (floats, error), 1)
	host(c, "test::f(Tensor x) -> Tensor", func(any) (floats, error) { return (<-bodies)() })
	call := func() error {
		bodies <- body
		return errorOf(c.Call(ctx, "test::f", []int{1}))
	}
	for _, test := range []struct {
		given, kind error
		text        string
	}{
		{errors.New("boom \xff"), opd.ErrUnknown, "boom \uFFFD"},
		{errors.New(strings.Repeat("é", 5<<20) + "end"), opd.ErrUnknown, "éend"},
		{fmt.Errorf("too big: %w", opd.ErrResourceExhausted), opd.ErrResourceExhausted, "too big"},
		{status.Error(codes.NotFound, "gone"), opd.ErrNotFound, "gone"},
	} {
		body = func() (floats, error) { return floats{}, test.given }
		fails(t, call(), test.kind, test.text)
	}
	body = func() (floats, error) { panic("oops") }
	fails(t, call(), opd.ErrUnknown, "panic: oops")
	fails(t, call(), opd.ErrUnknown, "kernel_test.go")
	body = func() (floats, error) { runtime.Goexit(); return floats{}, nil }
	fails(t, call(), opd.ErrUnknown, "goroutine exited")
	body = func() (floats, error) { return floats{Shape: []int{2}}, nil }
	fails(t, call(), opd.ErrInternal, "result 0: shape [2] needs 2 elements, got 0")
}

func TestAKernelsWritesReachItsCaller(t *testing.T) {
	c := connect(t)
	host(c, "test::reverse_(Tensor(a!) x) -> Tensor(a!)", func(x floats) floats { slices.Reverse(x.Data); return x })
	host(c, "test::clear_(Tensor(a!)[] xs, Tensor other) -> ()", func(xs []floats, other floats) {
		clear(xs[0].Data)
		clear(other.Data)
	})
	host(c, "test::next_(Tensor(a!) x) -> float", func(ctx context.Context, x *opd.Tensor) float64 {
		must(c.Call(ctx, "add_", x, 1))
		return float64(must(opd.Read[float32](ctx, x))[0])
	})
	for _, size := range []int{3, 1 << 18} {
		want := counting(size)
		x, other := must(c.Tensor(ctx, want)), must(c.Tensor(ctx, want))
		result := must(c.Call(ctx, "test::reverse_", x))
		slices.Reverse(want)
		holds(t, x, want...)
		must(c.Call(ctx, "test::clear_", []*opd.Tensor{x}, other))
		holds(t, result, make([]float32, size)...)
		holds(t, other, counting(size)...)
		equal(t, must(c.CallAll(ctx, "test::next_", x)), []any{1.0})
	}
}

func TestWritesThroughTwoNamesOfOneTensorAreBothKept(t *testing.T) {
	c := connect(t)
	host(c, "test::both_(Tensor(a!) a, Tensor(b!) b) -> ()", func(a, b floats) { a.Data[0], b.Data[1] = 7, 8 })
	x := must(c.Tensor(ctx, counting(3)))
	must(c.Call(ctx, "test::both_", x, x))
	holds[float32](t, x, 7, 8, 2)
}

func TestWritesBeforeDuringAndAfterARedispatchAreAllKept(t *testing.T) {
	c := connect(t)
	must(c.Kernel(ctx, "add_.Tensor", "Tracer", func(ctx context.Context, x floats, _, _ any) (floats, error) {
		x.Data[0] = 100
		must(opd.FrameOf(ctx).Redispatch(ctx))
		x.Data[1] *= 10
		return x, errorOf(opd.FrameOf(ctx).Redispatch(ctx, x, 0.5))
	}, opd.Override()))
	x := must(c.Tensor(ctx, counting(3)))
	must(c.Call(ctx, "add_", x, 1, opd.Include("Tracer")))
	holds(t, x, float32(101.5), 20.5, 3.5)
}

func TestAnOutArrayMayBeResizedByARedispatch(t *testing.T) {
	c := connect(t)
	must(c.Kernel(ctx, "add.out", "Tracer", func(ctx context.Context, _, _, _ any, out floats) (floats, error) {
		return out, errorOf(opd.FrameOf(ctx).Redispatch(ctx))
	}, opd.Override()))
	for _, size := range []int{0, 3} {
		out := must(c.Tensor(ctx, counting(size)))
		must(c.Call(ctx, "add", []float32{1}, 2, opd.Kw("out", out), opd.Include("Tracer")))
		holds[float32](t, out, 3)
	}
}

func TestAKernelCanCallItselfThroughTheOnlyLane(t *testing.T) {
	c := connect(t, "--max-streams", "1")
	host(c, "test::count(Tensor x, int n) -> Tensor", func(ctx context.Context, x *opd.Tensor, n int) (*opd.Tensor, error) {
		if n == 0 {
			return x, nil
		}
		y, err := c.Call(ctx, "test::count", x, n-1)
		if err != nil {
			return nil, err
		}
		return c.Call(ctx, "add", y, 1)
	})
	holds[int64](t, must(c.Call(ctx, "test::count", []int{0}, 50)), 50)
	fails(t, errorOf(c.Call(ctx, "test::count", []int{0}, 1000)), opd.ErrResourceExhausted, "--max-depth")
}

func TestWhatAKernelWasLentEndsWithIt(t *testing.T) {
	c := connect(t)
	frames := make(chan *opd.Frame, 1)
	host(c, "test::keep(Tensor x) -> ()", func(ctx context.Context, _ any) { frames <- opd.FrameOf(ctx) })
	equal(t, must(c.Call(ctx, "test::keep", []int{1})), (*opd.Tensor)(nil))
	f := <-frames
	fails(t, errorOf(opd.Read[int64](ctx, f.Args[0].(*opd.Tensor))), opd.ErrNotFound, "lent to a kernel that has returned")
	fails(t, errorOf(f.Redispatch(ctx)), opd.ErrFailedPrecondition, "")
}

func TestRemovingAKernelUncoversTheOneBefore(t *testing.T) {
	c := connect(t)
	host(c, "test::which(Tensor x) -> int", func(any) int { return 1 })
	second := func(any) int { return 2 }
	fails(t, errorOf(c.Kernel(ctx, "test::which", "CPU", second)), opd.ErrPermissionDenied, "override")
	r := must(c.Kernel(ctx, "test::which", "CPU", second, opd.Override()))
	runtime.GC()
	equal(t, must(c.Table(ctx, "test::which"))["CPU"].Registration, r.ID())
	equal(t, must(c.CallAll(ctx, "test::which", []int{0})), []any{int64(2)})
	check(r.Remove(ctx))
	check(r.Remove(ctx))
	equal(t, must(c.CallAll(ctx, "test::which", []int{0})), []any{int64(1)})
}

func TestCallsSucceedWhileAKernelComesAndGoes(t *testing.T) {
	d := startDaemon(t)
	c, caller := d.connect(t), d.connect(t)
	churn := inBackground(func() error {
		for range 200 {
			r := must(c.Kernel(ctx, "neg", "CPU", func(any) floats { return floats{Data: []float32{-1}} }, opd.Override()))
			check(r.Remove(ctx))
		}
		return nil
	})
	for len(churn) == 0 {
		holds[float32](t, must(caller.Call(ctx, "neg", []float32{1})), -1)
	}
}

func TestALayerHasEachWayDown(t *testing.T) {
	c := connect(t)
	for name, test := range map[string]struct {
		layer opd.BoxedKernel
		want  int64
	}{
		"in its reply":    {func(context.Context, *opd.Frame) ([]any, error) { return nil, opd.ErrRedispatch }, 21},
		"as it was":       {func(ctx context.Context, f *opd.Frame) ([]any, error) { return f.Redispatch(ctx) }, 21},
		"at certain keys": {func(ctx context.Context, f *opd.Frame) ([]any, error) { return f.Redispatch(ctx, opd.Keys("CPU")) }, 21},
		"with other arguments": {func(ctx context.Context, f *opd.Frame) ([]any, error) {
			f.Args[2] = 3
			return f.Redispatch(ctx, f.Args...)
		}, 31},
		"from the top": {func(ctx context.Context, f *opd.Frame) ([]any, error) {
			return c.CallAll(ctx, f.Op, append(f.Args, opd.Exclude(f.Key))...)
		}, 21},
	} {
		t.Run(name, func(t *testing.T) {
			seen := make(chan string, 10)
			r := must(c.Fallback(ctx, "Tracer", func(ctx context.Context, f *opd.Frame) ([]any, error) {
				seen <- fmt.Sprint(f.Op, " ", f.Key, " ", f.Keys, f.Args)
				return test.layer(ctx, f)
			}, opd.Override(), opd.Data(false)))
			defer r.Remove(ctx)
			holds(t, must(c.Call(ctx, "add.Tensor", []int{1}, 10, opd.Kw("alpha", 2), opd.Include("Tracer"))), test.want)
			equal(t, <-seen, "aten::add.Tensor Tracer [CPU Tracer] [tensor([1], dtype=int64) 10 2]")
			equal(t, len(seen), 0)
		})
	}
}

func TestAFallthroughSkipsALayer(t *testing.T) {
	c := connect(t)
	refuse := func(context.Context, *opd.Frame) ([]any, error) { return nil, errors.New("reached") }
	must(c.Fallback(ctx, "Tracer", refuse, opd.Override()))
	must(c.Fallthrough(ctx, "neg", "Tracer", opd.Override()))
	holds[int64](t, must(c.Call(ctx, "neg", []int{1}, opd.Include("Tracer"))), -1)
	fails(t, errorOf(c.Call(ctx, "relu", []int{1}, opd.Include("Tracer"))), opd.ErrUnknown, "reached")
	must(c.Fallthrough(ctx, "", "Tracer", opd.Override()))
	holds[int64](t, must(c.Call(ctx, "relu", []int{1}, opd.Include("Tracer"))), 1)
}

func TestBatchNormsUpdateOfItsStatisticsIsKeptOrRefused(t *testing.T) {
	c := connect(t)
	zeros := func(shape ...int) *opd.Tensor { return must(c.Call(ctx, "zeros", shape)) }
	train := func(channels int, mean any) error {
		return errorOf(c.Call(ctx, "batch_norm", zeros(2, channels), nil, nil, mean, zeros(channels), true, 0.5, 0.0, false))
	}
	for _, channels := range []int{1, 300_000} {
		fails(t, train(channels, counting(channels)), opd.ErrInvalidArgument, "'running_mean': the operator writes it")
	}
	must(c.Kernel(ctx, "batch_norm", "CPU", func(x floats, _, _, mean, _ *floats, _, _, _, _ any) floats {
		mean.Data[0] = 6
		return x
	}, opd.Override()))
	mean := zeros(1)
	check(train(1, mean))
	holds[float32](t, mean, 6)
}
