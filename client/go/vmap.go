package opd

import (
	"cmp"
	"context"
	"math"
	"reflect"
	"slices"
	"sync"

	"opd.example/opd/opdv1"
)

// A VmapOption goes among the arguments of [Client.Vmap], in any place.
type VmapOption func(*vmap)

// Unmapped stands in [InDims] for an argument that all samples share, and in [OutDims] for a result
// that they all share.
const Unmapped = math.MinInt

// InDims gives the dimension to map over: one for each argument, or one for all. The default is 0.
func InDims(dims ...int) VmapOption { return func(v *vmap) { v.inDims = dims } }

// OutDims says where the batch goes: one dimension for each result, or one for all. The default is 0.
func OutDims(dims ...int) VmapOption { return func(v *vmap) { v.outDims = dims } }

// Randomness says what a random operator does: fail ("error", the default), draw anew for each sample
// ("different"), or draw once for all ("same").
func Randomness(kind string) VmapOption { return func(v *vmap) { v.terms.Randomness = kind } }

// NoSlowFallback makes an operator with no batching rule fail, rather than run once for each sample.
func NoSlowFallback() VmapOption { return func(v *vmap) { v.terms.Fallback = new(false) } }

// A vmap is one run of a function over a batch.
type vmap struct {
	client          *Client
	function        reflect.Value
	args            []any
	inDims, outDims []int
	terms           opdv1.CreateLevelRequest
	made            []*Tensor // for the function, and freed after it
}

// Vmap runs a function that is written for one sample over a whole batch, and gives its one result
// for all samples. The function is such as
//
//	func(ctx context.Context, x, y *Tensor) (*Tensor, error)
//
// and must make its calls with that context, Vmap's among them. It is called once. The arguments are
// its own, tensors or data as for [Client.Tensor], mixed with any [VmapOption]. One that is [Unmapped]
// may be of any type that its parameter takes.
//
// The tensors that it gets and computes are batched. They have the shape of one sample, no elements
// to read, and no use once it has returned.
func (c *Client) Vmap(ctx context.Context, function any, args ...any) (*Tensor, error) {
	results, err := c.VmapAll(ctx, function, args...)
	if err != nil {
		return nil, err
	}
	if len(results) != 1 {
		eachTensor(results, (*Tensor).Free)
		return nil, invalid("vmap: the function ran, but gave %d tensors; use VmapAll", len(results))
	}
	return results[0], nil
}

// VmapAll is [Client.Vmap] for a function with any number of results before its error. Each is a
// *[Tensor] or a slice of them, and they come as one slice.
func (c *Client) VmapAll(ctx context.Context, function any, args ...any) ([]*Tensor, error) {
	v := &vmap{client: c, function: reflect.ValueOf(function), inDims: []int{0}, outDims: []int{0}}
	for _, arg := range args {
		if option, ok := arg.(VmapOption); !ok {
			v.args = append(v.args, arg)
		} else if option != nil {
			option(v)
		}
	}
	defer func() { eachTensor(v.made, (*Tensor).Free) }()
	if err := v.prepare(ctx); err != nil {
		return nil, within(err, "vmap")
	}
	l, err := c.beginLevel(ctx, &v.terms)
	if err != nil {
		return nil, err
	}
	defer l.end(ctx)
	ctx = With(ctx, func(c *call) { c.levels = append(c.levels, l) })
	if err := v.batch(ctx); err != nil {
		return nil, within(err, "vmap")
	}
	outputs, err := v.run(ctx)
	if err != nil {
		return nil, err
	}
	results, err := v.unbatch(ctx, l, outputs)
	if err != nil {
		return nil, within(err, "vmap")
	}
	return results, nil
}

var tensorsType = reflect.TypeFor[[]*Tensor]()

func (v *vmap) checkFunction() error {
	if v.function.Kind() != reflect.Func || v.function.IsNil() {
		return invalid("expected a function that is not nil")
	}
	t := v.function.Type()
	if t.NumIn() == 0 || t.In(0) != contextType || t.NumOut() == 0 || t.Out(t.NumOut()-1) != errorType {
		return invalid("expected a function that takes a context first and gives an error last, got %s", t)
	}
	if given := len(v.args) + 1; given != t.NumIn() && !(t.IsVariadic() && given >= t.NumIn()-1) {
		return invalid("got %d arguments for %s", len(v.args), t)
	}
	for i := range t.NumOut() - 1 {
		if t.Out(i) != tensorType && t.Out(i) != tensorsType {
			return invalid("result %d: expected %s or %s, function gives %s", i, tensorType, tensorsType, t.Out(i))
		}
	}
	return nil
}

func (v *vmap) parameter(i int) reflect.Type {
	t := v.function.Type()
	if last := t.NumIn() - 1; t.IsVariadic() && i+1 >= last {
		return t.In(last).Elem()
	}
	return t.In(i + 1)
}

func spread(dims []int, count int, option, what string) ([]int, error) {
	if len(dims) == 1 {
		return slices.Repeat(dims, count), nil
	}
	if len(dims) != count {
		return nil, invalid("%s has %d dimensions for %d %s", option, len(dims), count, what)
	}
	return dims, nil
}

// prepare makes the arguments fit their parameters, and finds the batch's size.
func (v *vmap) prepare(ctx context.Context) (err error) {
	if err := v.checkFunction(); err != nil {
		return err
	}
	if v.inDims, err = spread(v.inDims, len(v.args), "InDims", "arguments"); err != nil {
		return err
	}
	first := slices.IndexFunc(v.inDims, func(dim int) bool { return dim != Unmapped })
	if first < 0 {
		return invalid("no argument is mapped")
	}
	err = v.replaceArguments(func(i int) (*Tensor, error) {
		want, mapped := v.parameter(i), v.inDims[i] != Unmapped
		t, isTensor := v.args[i].(*Tensor)
		switch {
		case mapped && want != tensorType:
			return nil, invalid("it is mapped, so the function must take %s, not %s", tensorType, want)
		case mapped && (isTensor || v.args[i] == nil):
			return nil, t.usable()
		case v.args[i] == nil || reflect.TypeOf(v.args[i]).AssignableTo(want):
			return nil, nil
		case want == tensorType:
			return v.client.Tensor(ctx, v.args[i])
		}
		return nil, invalid("got %T, function takes %s", v.args[i], want)
	})
	if err != nil {
		return err
	}
	shape, dim := v.args[first].(*Tensor).Shape(), v.inDims[first]
	if dim < -len(shape) || dim >= len(shape) {
		return invalid("argument %d: cannot map dimension %d of %d", first, dim, len(shape))
	}
	v.terms.Size = new(int64(shape[(dim+len(shape))%len(shape)]))
	return nil
}

func (v *vmap) batch(ctx context.Context) error {
	return v.replaceArguments(func(i int) (*Tensor, error) {
		if v.inDims[i] == Unmapped {
			return nil, nil
		}
		return v.client.Call(ctx, "opd::batch", v.args[i], v.inDims[i])
	})
}

// replaceArguments leaves those for which replace gives nil.
func (v *vmap) replaceArguments(replace func(i int) (*Tensor, error)) error {
	made, err := atOnce(len(v.args), "argument", replace)
	for i, t := range made {
		if t != nil {
			v.args[i], v.made = t, append(v.made, t)
		}
	}
	return err
}

// run gives the function's own error as it is.
func (v *vmap) run(ctx context.Context) (outputs []*Tensor, err error) {
	in := []reflect.Value{reflect.ValueOf(ctx)}
	for i, arg := range v.args {
		if arg == nil {
			in = append(in, reflect.Zero(v.parameter(i)))
		} else {
			in = append(in, reflect.ValueOf(arg))
		}
	}
	out := v.function.Call(in)
	for _, value := range out[:len(out)-1] {
		if t, ok := value.Interface().(*Tensor); ok {
			outputs = append(outputs, t)
		} else {
			outputs = append(outputs, value.Interface().([]*Tensor)...)
		}
	}
	err, _ = out[len(out)-1].Interface().(error)
	return outputs, err
}

func (v *vmap) unbatch(ctx context.Context, l *level, outputs []*Tensor) ([]*Tensor, error) {
	isOfLevel := func(t *Tensor) bool { return t.level == l.id }
	eachTensor(outputs, func(t *Tensor) {
		if isOfLevel(t) {
			v.made = append(v.made, t)
		}
	})
	dims, err := spread(v.outDims, len(outputs), "OutDims", "results")
	if err != nil {
		return nil, err
	}
	return atOnce(len(outputs), "result", func(i int) (*Tensor, error) {
		switch t := outputs[i]; {
		case t.usable() != nil:
			return nil, t.usable()
		case dims[i] != Unmapped:
			return v.client.Call(ctx, "opd::unbatch", t, dims[i])
		case isOfLevel(t):
			return nil, invalid("it is batched, so it can't be Unmapped")
		case t.client != v.client:
			return nil, invalid("the tensor belongs to another client")
		case t.number != nil:
			return t, nil
		default: // t may be one that is about to be freed
			return v.client.put(ctx, &opdv1.Tensor{Id: t.id})
		}
	})
}

// atOnce makes tensors in the time of one round trip. If one fails it frees the rest.
func atOnce(count int, what string, makeOne func(i int) (*Tensor, error)) ([]*Tensor, error) {
	tensors, failures := make([]*Tensor, count), make([]error, count)
	step := func(i int) {
		if tensors[i], failures[i] = makeOne(i); failures[i] != nil {
			failures[i] = within(failures[i], "%s %d", what, i)
		}
	}
	var others sync.WaitGroup
	for i := 1; i < count; i++ {
		others.Go(func() { step(i) })
	}
	if count > 0 {
		step(0)
	}
	others.Wait()
	if err := cmp.Or(failures...); err != nil {
		eachTensor(tensors, (*Tensor).Free)
		return nil, err
	}
	return tensors, nil
}
