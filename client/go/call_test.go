package opd_test

import (
	"testing"

	"opd.example/opd"
)

func TestArgumentsKeepTheirTypes(t *testing.T) {
	c := connect(t)
	holds[int32](t, must(c.Call(ctx, "add", []int32{1, 2}, 1)), 2, 3)
	holds[float32](t, must(c.Call(ctx, "add", []int32{1, 2}, 1.0)), 2, 3)
	holds(t, must(c.Call(ctx, "neg", []float64{0.1})), -0.1)
	holds[int64](t, must(c.Call(ctx, "add", []int{1}, []int{10}, opd.Kw("alpha", uint8(2)))), 21)
	holds[float32](t, must(c.Call(ctx, "linear", [][]float32{{2}}, [][]float32{{3}}, (*opd.Tensor)(nil))), 6)
	equal(t, must(c.Call(ctx, "ones", []int(nil))).Shape(), []int{})
	equal(t, must(c.Call(ctx, "neg", []int{1}, opd.Include("Meta"))).Device(), "meta")
}

func TestASeedMakesRandomNumbersRepeat(t *testing.T) {
	c := connect(t)
	drawn := func(seed int64) *opd.Tensor {
		check(c.ManualSeed(ctx, seed))
		return must(c.Call(ctx, "rand", []int{2}))
	}
	holds(t, must(c.Call(ctx, "eq", drawn(0), drawn(0))), true, true)
	holds(t, must(c.Call(ctx, "eq", drawn(0), drawn(-1))), false, false)
}

func TestATensorKnowsItsShapeAfterResize(t *testing.T) {
	c := connect(t)
	x := must(c.Call(ctx, "ones", []int{2}))
	must(c.Call(ctx, "resize_", x, []int{3}))
	equal(t, x.Shape(), []int{3})
	holds[float32](t, x, 1, 1, 0)
}

func TestASliceIsAListOrATensorAsTheOverloadsOfAtenSay(t *testing.T) {
	c := connect(t)
	holds[int64](t, must(c.Call(ctx, "add", []int64{}, []int{})))
	holds[bool](t, must(c.Call(ctx, "clone", []bool(nil))))
	holds[float32](t, must(c.Call(ctx, "ones", []int32{2})), 1, 1)
	holds[int8](t, must(c.Call(ctx, "cat", [][]int8{{1}, {2, 3}})), 1, 2, 3)
	holds[float32](t, must(c.Call(ctx, "sum", [][]float32{{1, 2}}, opd.Kw("dim", []int32{1}))), 3)
}

func TestASliceOfFloatsIsAListWhereTheSchemaSaysSo(t *testing.T) {
	c := connect(t)
	host(c, "test::both(Tensor x, float[] list) -> (str, float[])", func(x *opd.Tensor, list []float64) (string, []float64) {
		return x.DType(), list
	})
	equal(t, must(c.CallAll(ctx, "test::both", []float64{1}, []float64{0.1})), []any{"float64", []any{0.1}})
	equal(t, must(c.CallAll(ctx, "test::both", []float64{1}, opd.Kw("list", []float64(nil)))), []any{"float64", []any{}})
	fails(t, errorOf(c.Call(ctx, "test::both", []int{1}, []int{})), opd.ErrInvalidArgument, "use CallAll")
}

func TestABadArgumentFailsOnlyItsOwnCall(t *testing.T) {
	c := connect(t)
	cycle := []any{nil}
	cycle[0] = cycle
	for text, args := range map[string][]any{
		"argument 0: a map[int]int can't be sent": {map[int]int{}},
		"argument 1: the string is not UTF-8":     {1, "\xff"},
		"invalid UTF-8":                           {1, opd.Include("\xff")},
		"too large for an int":                    {uint64(1 << 63)},
		"nests deeper":                            {cycle},
		"argument 'a' is given twice":             {opd.Kw("a", 1), opd.Kw("a", 2)},
		"Keys is for Redispatch":                  {1, opd.Keys("CPU")},
		"argument 'self'":                         {"text"},
	} {
		fails(t, errorOf(c.Call(ctx, "neg", args...)), opd.ErrInvalidArgument, text)
	}
	holds[int64](t, must(c.Call(ctx, "neg", 1)), -1)
}

func TestAnOutArgumentTakesTheResultsShape(t *testing.T) {
	c := connect(t)
	out := must(c.Tensor(ctx, []float32{}))
	must(c.Call(ctx, "add", []float32{1, 2}, []float32{3, 4}, opd.Kw("out", out)))
	equal(t, out.Shape(), []int{2})
	holds[float32](t, out, 4, 6)
}

func TestAWriteThatWouldBeLostIsRefusedAtAnySize(t *testing.T) {
	c := connect(t)
	host(c, "test::clear_(Tensor(a!) x) -> ()", func(x floats) { clear(x.Data) })
	for _, size := range []int{2, 1 << 18} {
		fails(t, errorOf(c.Call(ctx, "test::clear_", counting(size))), opd.ErrInvalidArgument, "argument 'x': the operator writes it")
	}
}

func TestEverydayCallsThatFitTwoOverloadsNeedNoName(t *testing.T) {
	c := connect(t)
	x := must(c.Call(ctx, "to", must(c.Call(ctx, "arange", 1, 4)), opd.Kw("dtype", "float64")))
	holds(t, x, 1.0, 2, 3)
	holds(t, must(c.Call(ctx, "var", x, 0)), 1.0)
	holds(t, must(c.Call(ctx, "var", x, 0, opd.Kw("unbiased", false))), 2.0/3)
}
