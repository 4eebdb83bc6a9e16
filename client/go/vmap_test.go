package opd_test

import (
	"context"
	"errors"
	"testing"

	"opd.example/opd"
)

type tensor = *opd.Tensor

var matrix = [][]float32{{1, 2, 3}, {4, 5, 6}}

// calling gives a function for Vmap that calls one operator.
func calling(c *opd.Client, op string) func(context.Context, ...tensor) (tensor, error) {
	return func(ctx context.Context, tensors ...tensor) (tensor, error) {
		var args []any
		for _, t := range tensors {
			args = append(args, t)
		}
		return c.Call(ctx, op, args...)
	}
}

func TestVmapMapsTheDimensionsThatItIsGiven(t *testing.T) {
	c := connect(t)
	add := calling(c, "add")
	holds[float32](t, must(c.Vmap(ctx, calling(c, "sum"), matrix)), 6, 15)
	holds[float32](t, must(c.Vmap(ctx, calling(c, "sum"), matrix, opd.InDims(-1))), 5, 7, 9)
	holds[float32](t, must(c.Vmap(ctx, add, matrix, []float32{10, 20}, opd.InDims(1, opd.Unmapped))), 11, 24, 12, 25, 13, 26)
	holds[float32](t, must(c.Vmap(ctx, add, matrix, []float32{10, 20}, opd.OutDims(1))), 11, 24, 12, 25, 13, 26)
	equal(t, must(c.Vmap(ctx, calling(c, "neg"), floats{Shape: []int{0, 3}})).Shape(), []int{0, 3})

	x := must(c.Tensor(ctx, matrix))
	must(c.Vmap(ctx, calling(c, "add_"), x, []float32{10, 20}))
	holds[float32](t, x, 11, 12, 13, 24, 25, 26)
}

func TestVmapAllGivesEachResultAndFreesWhatItMade(t *testing.T) {
	c := connect(t)
	results := must(c.VmapAll(ctx, func(ctx context.Context, x, shared tensor, by int) (tensor, []tensor, error) {
		scaled, err := c.Call(ctx, "mul", x, by)
		return scaled, []tensor{shared, shared}, err
	}, []int64{1, 2}, []int64{7}, 3, opd.InDims(0, opd.Unmapped, opd.Unmapped), opd.OutDims(0, 0, opd.Unmapped)))
	holds[int64](t, results[0], 3, 6)
	holds[int64](t, results[1], 7, 7)
	holds[int64](t, results[2], 7)
	stats := must(c.Stats(ctx))
	equal(t, []int64{stats.Handles, stats.Levels}, []int64{3, 0})
}

func TestVmapsNest(t *testing.T) {
	c := connect(t)
	outer := must(c.Vmap(ctx, func(ctx context.Context, x tensor) (tensor, error) {
		return c.Vmap(ctx, calling(c, "mul"), x, []float32{1, 10, 100}, opd.InDims(opd.Unmapped, 0))
	}, []float32{1, 2}))
	equal(t, outer.String(), "tensor([[1, 10, 100], [2, 20, 200]], dtype=float32)")
}

func TestABatchedTensorPrintsButHasNoDataAndCannotEscape(t *testing.T) {
	c := connect(t)
	var input, computed tensor
	result := must(c.Vmap(ctx, func(ctx context.Context, x tensor) (tensor, error) {
		input, computed = x, must(c.Call(ctx, "neg", x))
		equal(t, computed.String(), "tensor(..., shape=[3], dtype=float32, batched)")
		fails(t, errorOf(opd.Read[float32](ctx, x)), opd.ErrInvalidArgument, "a batched tensor has no data")
		fails(t, x.Write(ctx, []float32{1, 2, 3}), opd.ErrInvalidArgument, "batched")
		equal(t, must(c.Stats(ctx)).Levels, int64(1))
		return x, nil
	}, matrix))
	equal(t, []bool{computed.Batched(), result.Batched()}, []bool{true, false})
	fails(t, errorOf(c.Call(ctx, "relu", input)), opd.ErrNotFound, "relu: argument 0: the batched tensor has been freed, or has escaped")
	fails(t, errorOf(c.Call(ctx, "relu", computed)), opd.ErrInvalidArgument, "aten::relu")
}

func TestTheLevelEndsHoweverTheFunctionDoes(t *testing.T) {
	c := connect(t)
	failure := errors.New("no luck")
	equal(t, errorOf(c.Vmap(ctx, func(context.Context, tensor) (tensor, error) { return nil, failure }, matrix)), failure)
	func() {
		defer func() { equal(t, recover(), failure) }()
		c.Vmap(ctx, func(context.Context, tensor) (tensor, error) { panic(failure) }, matrix)
	}()
	equal(t, isAlone(c), true)

	brief, cancel := context.WithCancel(ctx)
	defer cancel()
	_, err := c.Vmap(brief, func(_ context.Context, x tensor) (tensor, error) { cancel(); return x, nil }, matrix)
	fails(t, err, context.Canceled, "")
	eventually(t, "nothing is left", func() bool { return isAlone(c) })
}

func TestVmapRefusesWhatDoesNotFit(t *testing.T) {
	c := connect(t)
	same := func(_ context.Context, x tensor) (tensor, error) { return x, nil }
	for text, args := range map[string][]any{
		"expected a function":                     {nil, matrix},
		"takes a context first":                   {func(x tensor) tensor { return x }, matrix},
		"got 2 arguments for":                     {same, matrix, matrix},
		"result 0: expected *opd.Tensor":          {func(context.Context, tensor) (int, error) { return 0, nil }, matrix},
		"argument 0: it is mapped":                {func(context.Context, int) error { return nil }, 1},
		"argument 0: expected a tensor, got nil":  {same, nil},
		"argument 0: cannot map dimension 2 of 2": {same, matrix, opd.InDims(2)},
		"argument 0: cannot map dimension 0 of 0": {same, 1.5},
		"InDims has 2 dimensions for 1":           {same, matrix, opd.InDims(0, 0)},
		"OutDims has 0 dimensions for 1":          {same, matrix, opd.OutDims()},
		"no argument is mapped":                   {same, matrix, opd.InDims(opd.Unmapped)},
		"result 0: it is batched":                 {same, matrix, opd.OutDims(opd.Unmapped)},
		"result 0: expected a tensor, got nil":    {func(context.Context, tensor) (tensor, error) { return nil, nil }, matrix},
		"batch size is 2":                         {calling(c, "add"), matrix, []float32{1, 2, 3}},
		"'error', 'different' or 'same'":          {same, matrix, opd.Randomness("some")},
		"gave 0 tensors; use VmapAll":             {func(context.Context, tensor) error { return nil }, matrix},
	} {
		fails(t, errorOf(c.Vmap(ctx, args[0], args[1:]...)), opd.ErrInvalidArgument, text)
	}
	equal(t, isAlone(c), true)
}

func TestARuleReplacesTheSlowFallback(t *testing.T) {
	d := startDaemon(t)
	owner, c := d.connect(t), d.connect(t)
	host(owner, "test::scale(Tensor x, *, float by=2) -> Tensor", func(ctx context.Context, x tensor, by float64) (tensor, error) {
		return owner.Call(ctx, "mul", x, by)
	})
	scale := calling(c, "test::scale")
	slow := func(calls int64) []opd.FallbackCount {
		return []opd.FallbackCount{{Key: "BatchRule", Op: "test::scale", Calls: calls}}
	}
	holds[float32](t, must(c.Vmap(ctx, scale, matrix)), 2, 4, 6, 8, 10, 12)
	equal(t, must(c.Stats(ctx)).Fallbacks, slow(1))
	fails(t, errorOf(c.Vmap(ctx, scale, matrix, opd.NoSlowFallback())), opd.ErrUnimplemented, "test::scale")

	equal(t, must(c.RuleSchema(ctx, "test::scale")), "test::scale(Tensor x, int? x_bdim, *, float by) -> (Tensor, int?)")
	fails(t, errorOf(owner.Kernel(ctx, "test::scale", "BatchRule", func(x tensor, by float64) tensor { return x })),
		opd.ErrInvalidArgument, "argument 'x_bdim': schema says int?")
	rule := must(owner.Kernel(ctx, "test::scale", "BatchRule", func(ctx context.Context, x tensor, dim *int, by float64) (tensor, *int, error) {
		y, err := owner.Call(ctx, "test::scale", x, opd.Kw("by", by))
		return y, dim, err
	}))
	holds[float32](t, must(c.Vmap(ctx, scale, matrix, opd.InDims(1), opd.NoSlowFallback())), 2, 8, 4, 10, 6, 12)
	holds[float32](t, must(c.Vmap(ctx, func(ctx context.Context, row tensor) (tensor, error) {
		return c.Vmap(ctx, scale, row)
	}, matrix)), 2, 4, 6, 8, 10, 12)
	equal(t, must(c.Stats(ctx)).Fallbacks, slow(1))

	check(rule.Remove(ctx))
	must(owner.Kernel(ctx, "test::scale", "BatchRule", func(ctx context.Context, f *opd.Frame) ([]any, error) {
		return f.Redispatch(ctx, f.Args[0], f.Args[1], 3.0)
	}))
	holds[float32](t, must(c.Vmap(ctx, scale, []float32{1, 2})), 3, 6)
	equal(t, must(c.Stats(ctx)).Fallbacks, slow(2))
}

func TestARuleTakesAndGivesListsWithNoneInThem(t *testing.T) {
	c := connect(t)
	must(c.Define(ctx, "test::swap(Tensor[] pair, Tensor? unused=None) -> Tensor[]"))
	must(c.Kernel(ctx, "test::swap", "BatchRule", func(pair []floats, dims []*int, unused tensor, dim *int) ([]floats, []*int) {
		equal(t, []any{dims, unused == nil, dim == nil}, []any{[]*int{new(0), nil}, true, true})
		return []floats{pair[1], pair[0]}, []*int{dims[1], dims[0]}
	}))
	results := must(c.VmapAll(ctx, func(ctx context.Context, x tensor) (tensor, tensor, error) {
		pair := must(c.CallAll(ctx, "test::swap", []any{x, one}))[0].([]any)
		return pair[0].(tensor), pair[1].(tensor), nil
	}, []float32{2, 3}))
	holds[float32](t, results[0], 1, 1)
	holds[float32](t, results[1], 2, 3)
}

func TestAKernelMayVmapUnderItsCallersVmapAndMode(t *testing.T) {
	d, j := startDaemon(t), new(journal)
	tool, owner, c := d.connect(t), d.connect(t), d.connect(t)
	host(owner, "test::negate(Tensor x) -> Tensor", func(ctx context.Context, x tensor) (tensor, error) {
		return owner.Vmap(ctx, calling(owner, "neg"), x)
	})
	must(must(tool.CreateMode(ctx, "log", nil)).Handle(ctx, "test::negate", j.layer("log")))
	result := must(c.Vmap(opd.With(ctx, opd.Modes("log")), calling(c, "test::negate"), matrix))
	holds[float32](t, result, -1, -2, -3, -4, -5, -6)
	j.saw(t, "log test::negate", "log test::negate")
	equal(t, must(c.Stats(ctx)).Levels, int64(0))
}

func TestRandomnessMustBeAskedFor(t *testing.T) {
	c := connect(t)
	check(c.ManualSeed(ctx, 1))
	draw := func(ctx context.Context, _ tensor) (tensor, error) { return c.Call(ctx, "rand", []int{1}) }
	fails(t, errorOf(c.Vmap(ctx, draw, matrix)), opd.ErrInvalidArgument, "aten::rand")
	for kind, alike := range map[string]bool{"same": true, "different": false} {
		drawn := must(opd.Read[float32](ctx, must(c.Vmap(ctx, draw, matrix, opd.Randomness(kind)))))
		equal(t, drawn[0] == drawn[1], alike)
	}
}

func TestAKeyAboveVmapSeesBatchedTensors(t *testing.T) {
	d := startDaemon(t)
	tool, c := d.connect(t), d.connect(t)
	must(tool.CreateKey(ctx, "High", "FuncTorchBatched"))
	seen := make(chan string, 8)
	must(tool.Kernel(ctx, "aten::neg", "High", func(ctx context.Context, f *opd.Frame) ([]any, error) {
		seen <- f.Args[0].(tensor).String()
		return f.Redispatch(ctx)
	}))
	holds[float32](t, must(c.Vmap(opd.With(ctx, opd.Include("High")), calling(c, "neg"), matrix)), -1, -2, -3, -4, -5, -6)
	equal(t, len(seen), 1)
	equal(t, <-seen, "tensor(..., shape=[3], dtype=float32, batched)")
}
