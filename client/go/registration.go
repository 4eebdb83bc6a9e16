package opd

import (
	"cmp"
	"context"
	"errors"

	"opd.example/opd/opdv1"
)

// A Registration is a definition, kernel, fallback, fallthrough or layer. It lasts until it is removed
// or its client ends, whether or not the program keeps this value.
type Registration struct {
	client *Client
	id     int64
	holds  place // of a key or a mode: the kernels there end with it
}

// A place is where a kernel is registered.
type place struct{ key, mode string }

// ID gives the number by which [Client.Table] names the registration.
func (r *Registration) ID() int64 { return r.id }

// Remove ends the registration, and uncovers the one before it. Kernels that are running go on. It
// is no error if the registration has ended already.
func (r *Registration) Remove(ctx context.Context) error {
	held := r.heldKernels() // before another key or mode can take the name
	err := r.client.unregister(ctx, r.id)
	if err == nil {
		for _, id := range held {
			r.client.kernels.Delete(id)
		}
	}
	if errors.Is(err, ErrNotFound) || r.client.Err() != nil {
		return nil
	}
	return err
}

func (r *Registration) heldKernels() (ids []any) {
	if r.holds == (place{}) {
		return nil
	}
	for id, k := range r.client.kernels.Range {
		if k.(*kernel).place == r.holds {
			ids = append(ids, id)
		}
	}
	return ids
}

// abandon removes the registration even if ctx has ended, though then it doesn't wait.
func (r *Registration) abandon(ctx context.Context) {
	if r.Remove(ctx) != nil {
		go r.Remove(context.Background())
	}
}

func (c *Client) unregister(ctx context.Context, id int64) error {
	var e exchange
	e.request.Body = &opdv1.SessionRequest_Unregister{Unregister: &opdv1.UnregisterRequest{Registration: id}}
	_, err := c.do(ctx, &e)
	if err == nil || errors.Is(err, ErrNotFound) {
		c.kernels.Delete(id)
	}
	return err
}

// A RegisterOption changes a registration.
type RegisterOption func(*terms)

type terms struct {
	override, everyone bool
	data               *bool
}

func termsOf(options []RegisterOption) (t terms) {
	for _, option := range options {
		option(&t)
	}
	return t
}

// Override allows a registration that changes other clients' calls: one that covers another, a
// fallback, or one on an operator that this client didn't define.
func Override() RegisterOption { return func(t *terms) { t.override = true } }

// Everyone makes [Client.CreateKey] include its key in the calls of all clients. It needs [Override].
func Everyone() RegisterOption { return func(t *terms) { t.everyone = true } }

// Data says whether small tensors come to a kernel with their elements, as they do by default.
// Without them a layer that reads none is quicker, and [Read] still works.
func Data(sent bool) RegisterOption { return func(t *terms) { t.data = &sent } }

// Define defines an operator, as in "demo::twice(Tensor x) -> Tensor".
func (c *Client) Define(ctx context.Context, schema string) (*Registration, error) {
	var e exchange
	e.request.Body = &opdv1.SessionRequest_Define{Define: &opdv1.DefineRequest{Schema: schema}}
	return c.hold(ctx, &e, place{})
}

// Kernel serves an operator at a dispatch key, such as "CPU", with a function. Each call of it runs
// in a goroutine of its own. An error or a panic there fails the call.
//
// The function is a [BoxedKernel], or has a parameter for each of the schema's arguments and a result
// for each of its returns, perhaps after a context and before an error:
//
//	Tensor             *Tensor, or Array[T] to have the elements
//	int, SymInt        int or int64
//	float              float64
//	bool               bool
//	Scalar             float64, or any to tell a bool, an int64 and a float64 apart
//	str, ScalarType,
//	Device, ...        string
//	T[]                a slice
//	T?                 a pointer, nil for None; for Tensor?, *Tensor too
//
// Any of them may also be of type any, for a boxed value. If the schema says that the operator writes
// a tensor, changes to its Array reach the caller.
//
// Calls made with the function's context are nested in its call: they inherit its deadline, local
// key sets and layers, and never wait behind it.
//
// At the key "BatchRule" the function is a batching rule for [Client.Vmap], and the schema is that of
// [Client.RuleSchema]: each tensor is followed by its batch dimension, a *int that is nil for none.
func (c *Client) Kernel(ctx context.Context, op, key string, function any, options ...RegisterOption) (*Registration, error) {
	k, err := c.newKernel(ctx, op, key, function)
	if err != nil {
		return nil, err
	}
	return c.register(ctx, &opdv1.RegisterRequest{Op: &op, Key: key}, k, options)
}

func (c *Client) newKernel(ctx context.Context, op, key string, function any) (*kernel, error) {
	s, err := c.schemaAt(ctx, op, key)
	if err != nil {
		return nil, err
	}
	boxed, err := box(function, s)
	if err != nil {
		return nil, within(err, "%s", s.name)
	}
	return &kernel{run: boxed, schema: s}, nil
}

// Fallback serves every operator that has nothing of its own at a dispatch key.
func (c *Client) Fallback(ctx context.Context, key string, function BoxedKernel, options ...RegisterOption) (*Registration, error) {
	if function == nil {
		return nil, invalid("expected a function, got nil")
	}
	return c.register(ctx, &opdv1.RegisterRequest{Key: key}, &kernel{run: function}, options)
}

// Fallthrough makes an operator skip a dispatch key. If op is empty, it is that key's fallback.
func (c *Client) Fallthrough(ctx context.Context, op, key string, options ...RegisterOption) (*Registration, error) {
	request := &opdv1.RegisterRequest{Key: key, Kind: "fallthrough"}
	if op != "" {
		request.Op = &op
	}
	return c.register(ctx, request, nil, options)
}

func (c *Client) register(ctx context.Context, request *opdv1.RegisterRequest, k *kernel, options []RegisterOption) (*Registration, error) {
	t := termsOf(options)
	if t.everyone {
		return nil, invalid("the option Everyone is for CreateKey")
	}
	request.Override, request.Data = t.override, t.data
	var e exchange
	e.request.Body = &opdv1.SessionRequest_Register{Register: request}
	if k != nil {
		k.place = place{request.Key, request.Mode}
		request.InlineLimit = new(int64(c.pieceSize))
		// The very next message may be an invoke of it.
		e.accept = func(r *response) { c.kernels.Store(r.GetRegister().GetRegistration(), k) }
	}
	return c.hold(ctx, &e, place{})
}

// hold makes a request whose answer is a registration.
func (c *Client) hold(ctx context.Context, e *exchange, holds place) (*Registration, error) {
	r, err := c.do(ctx, e)
	if err != nil {
		return nil, err
	}
	return &Registration{c, registrationIn(r).GetRegistration(), holds}, nil
}

func registrationIn(r *response) *opdv1.Registration {
	if loaded := r.GetLoad(); loaded != nil && loaded.Registration != nil {
		return &opdv1.Registration{Registration: *loaded.Registration}
	}
	return cmp.Or(r.GetDefine(), r.GetRegister(), r.GetWatch(),
		r.GetCreateKey(), r.GetNameBackend(), r.GetCreateMode(), r.GetCreateLevel())
}
