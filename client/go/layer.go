package opd

import (
	"context"
	"reflect"
	"runtime"
	"strings"

	"opd.example/opd/opdv1"
)

// CreateKey makes a dispatch key that just outranks the key above, which for most tools is "Python".
// Calls pass it by until something is registered on it. Callers opt in with [Include], unless it has
// the options [Everyone] and [Override]. Removing it removes all that is registered on it.
func (c *Client) CreateKey(ctx context.Context, name, above string, options ...RegisterOption) (*Registration, error) {
	t := termsOf(options)
	if t.data != nil {
		return nil, invalid("the option Data is for a kernel, not for a key")
	}
	var e exchange
	e.request.Body = &opdv1.SessionRequest_CreateKey{
		CreateKey: &opdv1.CreateKeyRequest{Name: name, Above: above, Everyone: t.everyone, Override: t.override},
	}
	return c.hold(ctx, &e, place{key: name})
}

// NameBackend names "PrivateUse1", "PrivateUse2" or "PrivateUse3". Any client may then give the name
// for that key or for its device. The daemon still answers with the numbered names.
func (c *Client) NameBackend(ctx context.Context, name, key string) (*Registration, error) {
	var e exchange
	e.request.Body = &opdv1.SessionRequest_NameBackend{NameBackend: &opdv1.NameBackendRequest{Name: name, Key: key}}
	return c.hold(ctx, &e, place{})
}

// CPUFallback has the daemon run the CPU kernel for whatever a PrivateUse backend has not
// implemented. [Stats] counts those calls for each operator.
func (c *Client) CPUFallback(ctx context.Context, backend string, options ...RegisterOption) (*Registration, error) {
	return c.register(ctx, &opdv1.RegisterRequest{Key: backend, Kind: "cpu"}, nil, options)
}

// A Mode is a table of handlers that see the calls made with the option [Modes], by any client.
// Removing it removes them.
type Mode struct{ *Registration }

// CreateMode makes a mode. The handler serves each operator that has none from [Mode.Handle]; if it
// is nil, the calls of those go on with no round trip. The options are the handler's.
//
// Inside a handler the mode is off the stack. It goes on by redispatching or by calling afresh, which
// both reach the next older mode, and at last the backend.
func (c *Client) CreateMode(ctx context.Context, name string, handler BoxedKernel, options ...RegisterOption) (*Mode, error) {
	var e exchange
	e.request.Body = &opdv1.SessionRequest_CreateMode{CreateMode: &opdv1.CreateModeRequest{Name: name}}
	r, err := c.hold(ctx, &e, place{key: modeKey, mode: name})
	if err != nil {
		return nil, err
	}
	m := &Mode{r}
	if handler != nil {
		if _, err := c.register(ctx, m.request(nil, handler), &kernel{run: handler}, options); err != nil {
			r.abandon(ctx)
			return nil, err
		}
	}
	return m, nil
}

// Handle gives the mode a handler for one operator, which is a function as for [Client.Kernel]. A
// second one for the same operator is refused.
func (m *Mode) Handle(ctx context.Context, op string, function any, options ...RegisterOption) (*Registration, error) {
	k, err := m.client.newKernel(ctx, op, modeKey, function)
	if err != nil {
		return nil, err
	}
	return m.client.register(ctx, m.request(&op, function), k, options)
}

const modeKey = "Python"

func (m *Mode) request(op *string, function any) *opdv1.RegisterRequest {
	name := runtime.FuncForPC(reflect.ValueOf(function).Pointer()).Name()
	name = name[strings.LastIndexByte(name, '/')+1:]
	return &opdv1.RegisterRequest{Op: op, Key: modeKey, Mode: m.holds.mode, Name: name}
}
