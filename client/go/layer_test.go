package opd_test

import (
	"context"
	"sync"
	"testing"

	"opd.example/opd"
)

// A journal notes the calls that its layers see.
type journal struct {
	mu    sync.Mutex
	lines []string
}

func (j *journal) layer(name string) opd.BoxedKernel {
	return func(_ context.Context, f *opd.Frame) ([]any, error) {
		j.mu.Lock()
		defer j.mu.Unlock()
		j.lines = append(j.lines, name+" "+f.Op)
		return nil, opd.ErrRedispatch
	}
}

func (j *journal) saw(t *testing.T, want ...string) {
	t.Helper()
	j.mu.Lock()
	defer j.mu.Unlock()
	equal(t, j.lines, want)
	j.lines = nil
}

var one = floats{Data: []float32{1}}

func TestAnOwnKeySeesTheCallersWhoIncludeIt(t *testing.T) {
	d, j := startDaemon(t), new(journal)
	tool, c := d.connect(t), d.connect(t)
	key := must(tool.CreateKey(ctx, "Audit", "Python"))
	audited := opd.With(ctx, opd.Include("Audit"))
	holds[float32](t, must(c.Call(audited, "neg", one)), -1)
	must(tool.Fallback(ctx, "Audit", j.layer("audit")))

	must(c.Call(ctx, "neg", one))
	must(c.Call(audited, "neg", one, opd.Exclude("Audit")))
	j.saw(t)
	must(c.Call(audited, "neg", one))
	must(c.Call(opd.With(ctx, opd.Exclude("Audit")), "relu", one, opd.Include("Audit")))
	j.saw(t, "audit aten::neg", "audit aten::relu")
	equal(t, must(c.Table(ctx, "aten::neg"))["Audit"].Kind, "kernel")
	equal(t, must(c.Stats(ctx)).Keys, int64(1))

	check(key.Remove(ctx))
	fails(t, errorOf(c.Call(audited, "neg", one)), opd.ErrNotFound, "Audit")
	equal(t, must(c.Stats(ctx)).Registrations, int64(0))

	must(tool.CreateKey(ctx, "Audit", "Python"))
	must(tool.Fallback(ctx, "Audit", j.layer("second")))
	check(key.Remove(ctx))
	must(c.Call(audited, "neg", one))
	j.saw(t, "second aten::neg")
}

func TestAKeyForEveryoneNeedsOverrideAndEndsWithItsClient(t *testing.T) {
	d, j := startDaemon(t), new(journal)
	tool, c := d.connect(t), d.connect(t)
	fails(t, errorOf(tool.CreateKey(ctx, "All", "Python", opd.Everyone())), opd.ErrPermissionDenied, "override")
	fails(t, errorOf(tool.Fallback(ctx, "Tracer", j.layer(""), opd.Everyone())), opd.ErrInvalidArgument, "CreateKey")
	must(tool.CreateKey(ctx, "All", "Python", opd.Everyone(), opd.Override()))
	must(tool.Fallback(ctx, "All", j.layer("all")))
	must(c.Call(ctx, "neg", one)).Free()
	tool.Close()
	eventually(t, "nothing is left", func() bool { return isAlone(c) })
	must(c.Call(ctx, "neg", one))
	j.saw(t, "all aten::neg")
}

func TestABackendCountsWhatFallsBackToTheCPU(t *testing.T) {
	d := startDaemon(t)
	backend, c := d.connect(t), d.connect(t)
	must(backend.NameBackend(ctx, "toy", "PrivateUse1"))
	must(backend.CPUFallback(ctx, "toy", opd.Override()))
	must(backend.Kernel(ctx, "aten::neg", "toy", func(x floats) floats {
		x.Data[0] = 42
		return x
	}, opd.Override()))

	x := must(c.Tensor(ctx, floats{Data: []float32{1}, Device: "toy"}))
	y := must(c.Call(ctx, "relu", must(c.Call(ctx, "relu", must(c.Call(ctx, "neg", x))))))
	equal(t, must(c.Call(ctx, "abs", y)).String(), "tensor([42], dtype=float32, device=privateuse1)")
	equal(t, must(c.Stats(ctx)).Fallbacks, []opd.FallbackCount{
		{Key: "PrivateUse1", Op: "aten::relu", Calls: 2}, {Key: "PrivateUse1", Op: "aten::abs", Calls: 1},
	})
}

func TestModesRunNewestFirstAndDoNotSeeTheirOwnCalls(t *testing.T) {
	d, j := startDaemon(t), new(journal)
	tool, c := d.connect(t), d.connect(t)
	old := must(tool.CreateMode(ctx, "old", j.layer("old"), opd.Data(false)))
	table := must(tool.CreateMode(ctx, "table", nil))
	must(table.Handle(ctx, "aten::neg", func(ctx context.Context, x *opd.Tensor) (*opd.Tensor, error) {
		return tool.Call(ctx, "neg", must(tool.Call(ctx, "neg", x)))
	}))
	both := opd.With(opd.With(ctx, opd.Modes("old")), opd.Modes("table"))

	holds[float32](t, must(c.Call(both, "neg", one)), 1)
	must(c.Call(both, "relu", one))
	j.saw(t, "old aten::neg", "old aten::neg", "old aten::relu")
	must(c.Call(ctx, "neg", one, opd.Modes("table", "old")))
	must(c.Call(both, "neg", one, opd.Exclude("Python")))
	j.saw(t, "old aten::neg")

	equal(t, must(c.Stats(ctx)).Modes, int64(2))
	check(old.Remove(ctx))
	fails(t, errorOf(c.Call(both, "neg", one)), opd.ErrNotFound, "unknown mode 'old'")
}

func firstHandler(x *opd.Tensor) *opd.Tensor  { return x }
func secondHandler(x *opd.Tensor) *opd.Tensor { return x }

func TestASecondHandlerIsRefusedWithBothNames(t *testing.T) {
	c := connect(t)
	mode := must(c.CreateMode(ctx, "m", nil))
	first := must(mode.Handle(ctx, "aten::neg", firstHandler))
	fails(t, errorOf(mode.Handle(ctx, "aten::neg", secondHandler)), opd.ErrAlreadyExists,
		"'opd_test.firstHandler', so it cannot take 'opd_test.secondHandler'")
	fails(t, errorOf(mode.Handle(ctx, "aten::mm", firstHandler)), opd.ErrInvalidArgument, "argument 'mat2'")
	check(first.Remove(ctx))
	must(mode.Handle(ctx, "aten::neg", secondHandler))

	fails(t, errorOf(c.CreateMode(ctx, "half", new(journal).layer(""), opd.Everyone())), opd.ErrInvalidArgument, "Everyone")
	equal(t, must(c.Stats(ctx)).Modes, int64(1))
}

func TestAutocastFollowsTheInnermostOption(t *testing.T) {
	c := connect(t)
	m := floats{Data: []float32{3}, Shape: []int{1, 1}}
	dtypeIn := func(ctx context.Context) string { return must(c.Call(ctx, "mm", m, m)).DType() }
	on := opd.With(ctx, opd.Autocast("bfloat16"))
	off := opd.With(on, opd.Exclude("AutocastCPU"))
	equal(t, dtypeIn(on), "bfloat16")
	equal(t, dtypeIn(off), "float32")
	equal(t, dtypeIn(opd.With(off, opd.Autocast("float16"))), "float16")
	fails(t, errorOf(c.Call(ctx, "mm", m, m, opd.Autocast("int8"))), opd.ErrInvalidArgument, "'bfloat16' or 'float16'")
	fails(t, errorOf(c.Call(opd.With(ctx, opd.Kw("alpha", 2)), "add", m, m)), opd.ErrInvalidArgument, "With takes only")
}
