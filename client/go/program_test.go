package opd_test

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"opd.example/opd"
)

// model takes [a, b, c] to [a, b + c].
const model = "../../tests/fixtures/linear.safetensors"

const givesWeight = "program() -> Tensor\n %w = weight \"w\"\n return %w"

func TestAPublishedModelOutlastsItsClientUntilItIsReplacedOrUnloaded(t *testing.T) {
	d := startDaemon(t)
	publisher, c := d.connect(t), d.connect(t)
	check(publisher.Publish(ctx, "m", opd.Source{File: model}))
	publisher.Close()
	holds[float32](t, must(c.Call(ctx, "program::m", []float32{1, 2, 3})), 1, 5)
	equal(t, must(c.Programs(ctx)), []opd.ProgramSummary{{
		Name: "m", Op: "program::m", Schema: "program::m(Tensor x) -> Tensor", Instructions: 3, WeightBytes: 24, Published: true,
	}})

	other := opd.Source{Text: givesWeight, Tensors: map[string]any{"w": []int64{7}}}
	fails(t, c.Publish(ctx, "m", other), opd.ErrAlreadyExists, "m")
	check(c.Replace(ctx, "m", other))
	holds[int64](t, must(c.Call(ctx, "program::m")), 7)
	check(c.Unload(ctx, "m"))
	fails(t, c.Unload(ctx, "m"), opd.ErrNotFound, "m")
}

func TestALoadedProgramSharesItsTensorsUntilItIsRemoved(t *testing.T) {
	c := connect(t)
	w := must(c.Tensor(ctx, []float32{1}))
	p := must(c.Load(ctx, "", opd.Source{Text: givesWeight, Tensors: map[string]any{"w": w}}))
	check(w.Write(ctx, []float32{2}))
	holds[float32](t, must(c.Call(ctx, p.Op)), 2)
	check(p.Remove(ctx))
	fails(t, errorOf(c.Call(ctx, p.Op)), opd.ErrNotFound, p.Name)
}

func TestWeightsMayBeLargerThanAMessage(t *testing.T) {
	c := connect(t, "--max-message", "64K")
	numbers := counting(100_001)
	header := fmt.Sprintf(`{"w":{"dtype":"F32","shape":[%d],"data_offsets":[0,%d]}}`, len(numbers), 4*len(numbers))
	file := append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header...)
	path := filepath.Join(t.TempDir(), "w.safetensors")
	check(os.WriteFile(path, must(binary.Append(file, binary.LittleEndian, numbers)), 0o644))
	p := must(c.Load(ctx, "", opd.Source{Text: givesWeight, File: path}))
	eventually(t, "the file is freed", func() bool { return must(c.Stats(ctx)).Handles == 0 })
	holds(t, must(c.Call(ctx, p.Op)), numbers...)
}

func TestABadFileIsRefusedByNameAndLeavesNothing(t *testing.T) {
	c, folder := connect(t), t.TempDir()
	publish := func(name string) error { return c.Publish(ctx, "m", opd.Source{File: filepath.Join(folder, name)}) }
	whole := must(os.ReadFile(model))
	check(os.WriteFile(filepath.Join(folder, "cut"), whole[:len(whole)-1], 0o644))
	check(os.WriteFile(filepath.Join(folder, "empty"), nil, 0o644))
	check(syscall.Mkfifo(filepath.Join(folder, "pipe"), 0o644))
	fails(t, publish("missing"), opd.ErrNotFound, "missing: no such file")
	fails(t, publish("pipe"), opd.ErrInvalidArgument, "pipe: it is not a regular file")
	fails(t, publish("cut"), opd.ErrInvalidArgument, "cut: ")
	fails(t, publish("empty"), opd.ErrInvalidArgument, "empty: ")
	eventually(t, "the files are freed", func() bool { return isAlone(c) })
}
