package opd

import (
	"bytes"
	"context"
	"reflect"
	"slices"
	"sync"
)

// Note [Mirrors]: an Array parameter is a copy. If the operator writes that argument, the elements
// that the kernel changed are pushed to the tensor when it returns or redispatches, and only those:
// another argument may share its memory. After a redispatch the tensor's are pulled in turn.
type mirror struct {
	local
	tensor *Tensor
	agreed []byte // the elements as they were last pushed or pulled; nil once it was resized
}

// The mirrors of a frame are all added before its kernel starts.
type mirrors struct {
	mu  sync.Mutex // for the elements
	all []*mirror
}

func (ms *mirrors) add(l local, t *Tensor) {
	l.shape = t.Shape() // the kernel may change the Array's
	ms.all = append(ms.all, &mirror{l, t, bytes.Clone(present(l.data))})
}

// each takes a step, push or pull, for every mirror.
func (ms *mirrors) each(ctx context.Context, step func(*mirror, context.Context) error) error {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	for _, m := range ms.all {
		if len(m.agreed) == 0 {
			continue
		}
		if err := step(m, ctx); err != nil {
			return err
		}
	}
	return nil
}

func (m *mirror) push(ctx context.Context) error {
	if bytes.Equal(m.data, m.agreed) {
		return nil
	}
	merged := m.data
	if m.tensor.frame.written.Load() {
		merged = make([]byte, len(m.data))
		if err := m.tensor.download(ctx, 0, merged); err != nil {
			return err
		}
		for at, width := 0, elementSize(m.dtype); at < len(merged); at += width {
			if ours := m.data[at : at+width]; !bytes.Equal(ours, m.agreed[at:at+width]) {
				copy(merged[at:], ours)
			}
		}
	}
	copy(m.agreed, m.data)
	return m.tensor.store(ctx, merged)
}

func (m *mirror) pull(ctx context.Context) error {
	if err := m.tensor.refresh(ctx); err != nil {
		return err
	}
	if !slices.Equal(m.tensor.Shape(), m.shape) {
		m.agreed = nil
		return nil
	}
	err := m.tensor.download(ctx, 0, m.data)
	copy(m.agreed, m.data)
	return err
}

// sourceOf gives the tensor that a value mirrors, or else the value.
func (ms *mirrors) sourceOf(value any) any {
	if len(ms.all) == 0 || value == nil || !isArray(reflect.TypeOf(value)) {
		return value
	}
	for _, m := range ms.all {
		if sameMemory(m.local, value.(anyArray).local()) {
			return m.tensor
		}
	}
	return value
}
