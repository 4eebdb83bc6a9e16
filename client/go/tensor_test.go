package opd_test

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"opd.example/opd"
)

func roundTrip[T opd.Element](t *testing.T, c *opd.Client, dtype string, zero, one T) {
	x := must(c.Tensor(ctx, []T{zero, one}))
	equal(t, x.DType(), dtype)
	holds(t, x, zero, one)
	holds[float64](t, must(c.Call(ctx, "_to_copy", x, opd.Kw("dtype", "float64"))), 0, 1)
	check(x.Write(ctx, []T{one, zero}))
	holds(t, x, one, zero)
	holds[T](t, must(c.Tensor(ctx, []T(nil))))
}

func TestEachDTypeHasItsSlice(t *testing.T) {
	c := connect(t)
	roundTrip[float64](t, c, "float64", 0, 1)
	roundTrip[float32](t, c, "float32", 0, 1)
	roundTrip(t, c, "float16", 0, opd.ToFloat16(1))
	roundTrip(t, c, "bfloat16", 0, opd.ToBFloat16(1))
	roundTrip[int64](t, c, "int64", 0, 1)
	roundTrip[int32](t, c, "int32", 0, 1)
	roundTrip[int16](t, c, "int16", 0, 1)
	roundTrip[int8](t, c, "int8", 0, 1)
	roundTrip[uint8](t, c, "uint8", 0, 1)
	roundTrip(t, c, "bool", false, true)
}

func convertsAsTheDaemon[T interface {
	opd.Float16 | opd.BFloat16
	Float32() float32
}](t *testing.T, c *opd.Client, narrow func(float32) T) {
	random := rand.New(rand.NewPCG(1, 2))
	var wide []float32
	for bits := range 1 << 16 {
		exact, next := T(bits).Float32(), T(bits+1).Float32()
		wide = append(wide, exact, exact/2+next/2, math.Float32frombits(random.Uint32()))
	}
	narrowed := must(c.Call(ctx, "_to_copy", wide, opd.Kw("dtype", opd.DTypeOf[T]())))
	widened := must(opd.Read[float32](ctx, must(c.Call(ctx, "_to_copy", narrowed, opd.Kw("dtype", "float32")))))
	for i, x := range wide {
		got, want := narrow(x).Float32(), widened[i]
		if math.Float32bits(got) != math.Float32bits(want) && (got == got || want == want) {
			t.Fatalf("%g becomes %g, and in the daemon %g", x, got, want)
		}
	}
}

func TestHalvesConvertAsInTheDaemon(t *testing.T) {
	c := connect(t)
	convertsAsTheDaemon(t, c, opd.ToFloat16)
	convertsAsTheDaemon(t, c, opd.ToBFloat16)
}

func TestTensorsComeFromManyFormsAndPrintReadably(t *testing.T) {
	c := connect(t)
	for want, data := range map[string]any{
		"tensor([[1, 2], [3, 4]], dtype=int64)":                                    [][]int{{1, 2}, {3, 4}},
		"tensor([[1.5], [2]], dtype=float32)":                                      [2][1]float32{{1.5}, {2}},
		"tensor(0.1, dtype=float64)":                                               0.1,
		"tensor([0.5], dtype=bfloat16)":                                            []opd.BFloat16{opd.ToBFloat16(0.5)},
		"tensor(true, dtype=bool)":                                                 opd.Array[bool]{Data: []bool{true}, Shape: []int{}},
		"tensor([], shape=[2, 0], dtype=int8)":                                     [][]int8{{}, {}},
		"tensor(..., shape=[9], dtype=float32, device=meta)":                       floats{Shape: []int{9}, Device: "meta"},
		"tensor([0], dtype=float32, device=privateuse1)":                           &floats{Data: counting(1), Device: "privateuse1"},
		"tensor([0, 1, 2, ..., 1997, 1998, 1999], shape=[2, 1000], dtype=float32)": floats{Data: counting(2000), Shape: []int{2, 1000}},
	} {
		equal(t, fmt.Sprint(must(c.Tensor(ctx, data))), want)
	}
}

func TestMisusedTensorsAreRefusedWithTheCause(t *testing.T) {
	c := connect(t)
	x := must(c.Tensor(ctx, []float32{1, 2}))
	vast := must(c.Call(ctx, "expand", x, []int{1 << 50, 2}))
	fails(t, errorOf(opd.Read[float32](ctx, vast)), opd.ErrResourceExhausted, "--max-memory")
	for text, err := range map[string]error{
		"shape [2 2] needs 4 elements, got 3":          errorOf(c.Tensor(ctx, counting(3), 2, 2)),
		"no tensor has the shape [-1]":                 errorOf(c.Tensor(ctx, counting(3), -1)),
		"the rows differ in length: expected 1, got 2": errorOf(c.Tensor(ctx, [][]int{{1}, {2, 3}})),
		"got []uint16":      errorOf(c.Tensor(ctx, []uint16{1})),
		"elements, got nil": errorOf(c.Tensor(ctx, nil)),
		"expected a tensor of int32, got one of float32": errorOf(opd.Read[int32](ctx, x)),
		"expected a tensor, got nil":                     errorOf(opd.Read[int32](ctx, nil)),
		"expected elements of float32, got int32":        x.Write(ctx, []int32{1, 2}),
		"shape [2] needs 2 elements, got 1":              x.Write(ctx, []float32{1}),
	} {
		fails(t, err, opd.ErrInvalidArgument, text)
	}
	x.Free()
	x.Free()
	fails(t, errorOf(c.Call(ctx, "neg", x)), opd.ErrNotFound, "the tensor has been freed")
	equal(t, x.String(), "tensor(<the tensor has been freed>, shape=[2], dtype=float32)")
}

func TestTensorsEndWhenFreedOrCollected(t *testing.T) {
	d := startDaemon(t)
	c, observer := d.connect(t), d.connect(t)
	kept, freed := must(c.Tensor(ctx, 1)), must(c.Tensor(ctx, 2))
	freed.Free()
	equal(t, must(c.Stats(ctx)).Handles, int64(1))
	must(c.Call(ctx, "neg", kept))
	eventually(t, "the result is freed", func() bool {
		runtime.GC()
		return must(observer.Stats(ctx)).Handles == 1
	})
	holds[int64](t, kept, 1)
}

func TestDroppedResultsDoNotFillTheDaemon(t *testing.T) {
	c := connect(t, "--max-memory", "64M")
	for range 200 {
		must(c.Call(ctx, "ones", []int{1 << 18}))
	}
}

func TestLargeTensorsMoveInSmallMessages(t *testing.T) {
	c := connect(t, "--max-message", "1M")
	data := counting(1500 * 1001)
	x := must(c.Tensor(ctx, data, 1500, 1001))
	holds(t, x, data...)
	transposed := must(c.Call(ctx, "t", x))
	check(transposed.Write(ctx, data))
	holds(t, transposed, data...)
	equal(t, must(opd.Read[float32](ctx, x))[1], float32(1500))

	host(c, "test::same(Tensor[] xs) -> Tensor[]", func(xs []floats) []floats { return xs })
	parts := append(slices.Collect(slices.Chunk(data, 50_000)), data)
	results := must(c.CallAll(ctx, "test::same", parts))[0].([]any)
	equal(t, len(results), len(parts))
	for i, result := range results {
		holds(t, result.(*opd.Tensor), parts[i]...)
		result.(*opd.Tensor).Free()
	}
	eventually(t, "the uploads are freed", func() bool { return must(c.Stats(ctx)).Handles == 2 })
	runtime.KeepAlive([]any{x, transposed})
	fails(t, errorOf(c.Call(ctx, "neg", strings.Repeat("x", 2<<20))), opd.ErrResourceExhausted, "--max-message")
	check(c.Err())
}

func TestReadingMakesNoSecondCopy(t *testing.T) {
	if build, _ := debug.ReadBuildInfo(); slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		t.Skip("the race detector makes pools drop their buffers")
	}
	const size = 64 << 20
	x := must(connect(t).Call(ctx, "ones", []int{size / 4}))
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	must(opd.Read[float32](ctx, x))
	runtime.ReadMemStats(&after)
	if made := after.TotalAlloc - before.TotalAlloc; made > size*3/2 {
		t.Errorf("allocated %d bytes to read %d", made, size)
	}
}

func TestAStringPastGRPCsDefaultLimitReachesAKernel(t *testing.T) {
	c := connect(t)
	host(c, "test::length(Tensor x, str s) -> int", func(_ context.Context, _ any, s string) int { return len(s) })
	equal(t, must(c.CallAll(ctx, "test::length", []int{1}, strings.Repeat("x", 5<<20))), []any{int64(5 << 20)})
}
