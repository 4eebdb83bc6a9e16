package opd_test

import (
	"context"
	"os"
	"slices"
	"testing"
	"time"

	"opd.example/opd"
)

func TestExplainNamesEachKernelAndRunsNone(t *testing.T) {
	c, j := connect(t), new(journal)
	must(c.CreateKey(ctx, "Audit", "Python"))
	audit := must(c.Fallback(ctx, "Audit", j.layer("audit")))
	must(c.CreateMode(ctx, "log", j.layer("log")))
	layers := must(c.Layers(ctx))
	at := slices.IndexFunc(layers, func(l opd.Layer) bool { return l.Name == "Audit" })
	me := layers[at].Owner
	equal(t, []any{layers[at].Kind, me.Kind, me.PID}, []any{"key", "client", int64(os.Getpid())})

	e := must(c.Explain(opd.With(ctx, opd.Modes("log")), "add", []float32{1}, 2, opd.Kw("alpha", 2), opd.Include("Audit")))
	equal(t, e.Op, "aten::add.Scalar")
	equal(t, e.Kernels[0], opd.Step{
		Key: "Audit", Kind: "kernel", Registration: audit.ID(), RegisteredAt: "Audit", Fallback: true, Owner: me,
	})
	equal(t, slices.ContainsFunc(e.Kernels, func(s opd.Step) bool { return s.Mode == "log" }), true)
	last := e.Kernels[len(e.Kernels)-1]
	equal(t, []string{last.Key, last.Owner.Kind}, []string{"CPU", "built in"})
	j.saw(t)

	masked := must(c.Explain(ctx, "neg", one, opd.Exclude("AutogradCPU"))).Masked
	equal(t, slices.ContainsFunc(masked, func(s opd.Step) bool { return s.Key == "AutogradCPU" && s.Kind == "excluded" }), true)
	fails(t, errorOf(c.Explain(ctx, "test::missing")), opd.ErrNotFound, "test::missing")
}

func readCalls(w *opd.Watcher, count int) (calls []opd.WatchedCall) {
	for len(calls) < count {
		more, _, err := w.Read(ctx)
		check(err)
		calls = append(calls, more...)
	}
	return calls
}

func TestAWatcherSeesTheCallsThatPassItsFilter(t *testing.T) {
	d := startDaemon(t)
	tool, c := d.connect(t), d.connect(t)
	host(c, "test::wrap(Tensor x) -> Tensor", func(ctx context.Context, x tensor) (tensor, error) { return c.Call(ctx, "neg", x) })
	all := must(tool.Watch(ctx, opd.WatchFilter{PID: int64(os.Getpid())}))
	outer := must(tool.Watch(ctx, opd.WatchFilter{MaxDepth: new(int64(0))}))
	failed := must(tool.Watch(ctx, opd.WatchFilter{Op: "MM", Errors: true}))
	must(c.Call(ctx, "test::wrap", matrix))
	fails(t, errorOf(c.Call(ctx, "mm", matrix, matrix)), opd.ErrInvalidArgument, "aten::mm")

	calls := readCalls(all, 3)
	neg, wrap := calls[0], calls[1]
	equal(t, []any{neg.Op, neg.Parent, neg.Depth, neg.Keys, neg.Status}, []any{"aten::neg", wrap.Call, int64(1), []string{"CPU"}, "OK"})
	equal(t, wrap.Tensors, []opd.WatchedTensor{{DType: "float32", Shape: []int{2, 3}, Device: "cpu"}})
	equal(t, wrap.Start <= neg.Start && neg.Duration < wrap.Duration, true)
	equal(t, readCalls(outer, 1)[0].Op, "test::wrap")
	equal(t, readCalls(failed, 1)[0].Status, "INVALID_ARGUMENT")
}

func TestAReadThatGivesUpLosesNoCall(t *testing.T) {
	c := connect(t)
	w := must(c.Watch(ctx, opd.WatchFilter{}))
	brief, cancel := context.WithTimeout(ctx, 5*time.Millisecond)
	defer cancel()
	_, _, err := w.Read(brief)
	fails(t, err, context.DeadlineExceeded, "")
	must(c.Call(ctx, "neg", one))
	equal(t, readCalls(w, 1)[0].Op, "aten::neg")

	reading := inBackground(func() error { _, _, err := w.Read(ctx); return err })
	check(w.Remove(ctx))
	fails(t, <-reading, opd.ErrNotFound, "")
}

func TestASlowWatcherIsToldWhatItLost(t *testing.T) {
	c := connect(t)
	must(c.Fallthrough(ctx, "aten::neg", "BatchRule", opd.Override())) // so that each sample is a call
	w := must(c.Watch(ctx, opd.WatchFilter{}))
	const samples, kept = 17000, 16384
	must(c.Vmap(ctx, calling(c, "neg"), counting(samples)))
	calls, lost, err := w.Read(ctx)
	check(err)
	equal(t, len(calls) > 0 && lost >= samples-kept, true)
}
