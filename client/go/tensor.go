package opd

import (
	"context"
	"math"
	"reflect"
	"runtime"
	"slices"
	"sync/atomic"

	"google.golang.org/grpc/codes"

	"opd.example/opd/opdv1"
)

// A Tensor is a tensor in the daemon. It lasts until [Tensor.Free], until it is collected, or until
// its client ends. A kernel's arguments are only lent, and last until it returns.
type Tensor struct {
	client  *Client
	id      int64
	dtype   string
	device  string
	level   int64                 // of the vmap that batches it, or 0
	shape   atomic.Pointer[[]int] // an `out` argument may get another
	freed   atomic.Bool
	cleanup runtime.Cleanup
	weight  int64

	// These are for a kernel's arguments.
	frame  *Frame
	inline []byte // the elements that came with the invoke
	number any    // a bool, int64 or float64 that the caller gave for a tensor, which has no id
}

// Note [The collector can't see the daemon]: a Tensor is small however much it holds there, so a
// loop that drops its results could fill the daemon before Go saw any need to collect. The client
// counts what it has made and not freed, and runs the collector each time that grows by so much.
const (
	collectAfter = 256 << 20
	handleWeight = 1 << 10 // what a handle counts for, beyond its elements
)

// Lighter tensors than this are freed in batches.
const (
	urgentWeight = 64 << 10
	freeBatch    = 64
)

func (c *Client) described(d *opdv1.Tensor) *Tensor {
	t := &Tensor{client: c, id: d.GetId(), dtype: d.GetDtype(), device: d.GetDevice(), level: d.GetLevel()}
	t.shape.Store(new(convertInts[int](d.GetShape())))
	return t
}

// own makes the Tensor that will free a new handle.
func (c *Client) own(d *opdv1.Tensor) *Tensor {
	t := c.described(d)
	t.weight = handleWeight
	if t.device != "meta" {
		t.weight += min(int64(min(t.Len(), collectAfter))*c.samplesOf(t), collectAfter) * int64(elementSize(t.dtype))
	}
	if c.uncollected.Add(t.weight)-t.weight > c.collectAfter {
		c.uncollected.Store(t.weight)
		runtime.GC()
	}
	urgent := t.weight >= urgentWeight
	t.cleanup = runtime.AddCleanup(t, func(id int64) { c.session.free(id, urgent) }, t.id)
	return t
}

func (c *Client) newHandleID() int64 { return int64(c.lastHandle.Add(1)%math.MaxInt32) + 1 }

// Tensor copies data into a new tensor in the daemon. The data is a slice of an [Element] type or of
// int, such slices nested, one number, or an [Array]. A shape, if given, replaces that of the data.
func (c *Client) Tensor(ctx context.Context, data any, shape ...int) (*Tensor, error) {
	l, err := localOf(data)
	if err != nil {
		return nil, err
	}
	if shape != nil {
		l.shape = shape
	}
	if err := l.check(); err != nil {
		return nil, err
	}
	return c.upload(ctx, l)
}

// DType gives the name of the elements' type, such as "float32".
func (t *Tensor) DType() string { return t.dtype }

// Device gives "cpu", "meta", or "privateuse1" to "privateuse3".
func (t *Tensor) Device() string { return t.device }

// Shape gives the size of each dimension, in a new slice that is never nil.
func (t *Tensor) Shape() []int { return slices.Clone(*t.shape.Load()) }

// Len gives the number of elements.
func (t *Tensor) Len() int { return elementCount(*t.shape.Load()) }

// Batched reports whether the tensor stands for each sample of a [Client.Vmap]. Such a one has the
// shape of one sample, and no elements to read or write.
func (t *Tensor) Batched() bool { return t.level != 0 }

// Free ends the tensor without waiting for the collector. Calls that were sent and views that were
// made are not affected. It does nothing to a tensor that is nil, freed or lent.
func (t *Tensor) Free() {
	if t == nil || t.client == nil || t.frame != nil || t.freed.Swap(true) {
		return
	}
	t.cleanup.Stop()
	if t.client.uncollected.Add(-t.weight) < 0 {
		t.client.uncollected.Store(0)
	}
	t.client.session.free(t.id, t.weight >= urgentWeight)
}

// usable refuses a tensor whose id means nothing.
func (t *Tensor) usable() error {
	switch {
	case t == nil || t.client == nil:
		return invalid("expected a tensor, got nil")
	case t.freed.Load() && t.Batched():
		return fail(codes.NotFound, "the batched tensor has been freed, or has escaped its vmap")
	case t.freed.Load():
		return fail(codes.NotFound, "the tensor has been freed")
	case t.frame != nil && t.frame.ended.Load():
		return fail(codes.NotFound, "the tensor was lent to a kernel that has returned")
	}
	return nil
}

func (t *Tensor) expectDType(dtype string) error {
	if t.dtype != dtype {
		return invalid("expected a tensor of %s, got one of %s", dtype, t.dtype)
	}
	return nil
}

// Read copies a tensor's elements, in row-major order, into a new slice. T must match its dtype.
func Read[T Element](ctx context.Context, t *Tensor) ([]T, error) {
	if err := t.usable(); err != nil {
		return nil, err
	}
	if t.number != nil {
		return numberAs[T](t.number)
	}
	if err := t.expectDType(DTypeOf[T]()); err != nil {
		return nil, err
	}
	if t.Batched() {
		return nil, invalid("a batched tensor has no data; return it from the vmap's function, and read the result")
	}
	if t.device == "meta" {
		return nil, invalid("a meta tensor has no data")
	}
	// An expanded view may stand for more elements than any memory holds, and make would panic.
	if most := t.client.maxMemory; int64(t.Len()) > most/int64(elementSize(t.dtype)) {
		return nil, fail(codes.ResourceExhausted, "%s %v is past the limit of %d bytes (--max-memory)", t.dtype, t.Shape(), most)
	}
	data := make([]T, t.Len())
	if err := t.download(ctx, 0, bytesOf(reflect.ValueOf(data))); err != nil {
		return nil, err
	}
	return data, nil
}

// Write sets all of the tensor's elements, in row-major order. The data is as for [Client.Tensor],
// and of the tensor's dtype.
func (t *Tensor) Write(ctx context.Context, data any) error {
	if err := t.usable(); err != nil {
		return err
	}
	l, err := localOf(data)
	if err != nil {
		return err
	}
	if l.dtype != t.dtype {
		return invalid("expected elements of %s, got %s", t.dtype, l.dtype)
	}
	l.shape, l.device = t.Shape(), t.device
	if err := l.check(); err != nil {
		return err
	}
	if t.number != nil {
		return fail(codes.PermissionDenied, "the tensor is read-only")
	}
	return t.store(ctx, l.data)
}

// refresh learns the shape that the daemon now has for the tensor, by naming it a second time.
func (t *Tensor) refresh(ctx context.Context) error {
	twin, err := t.client.put(ctx, &opdv1.Tensor{Id: t.id})
	if err != nil {
		return err
	}
	t.shape.Store(twin.shape.Load())
	twin.Free()
	return nil
}
