package opd

import (
	"context"

	"opd.example/opd/opdv1"
)

// An Identity says who made a registration or a call.
type Identity struct {
	Kind        string // "built in", "library" or "client"; the rest is for a client
	Client, PID int64
	Process     string // the name that the process chose, so escape it before you show it
}

func identityOf(i *opdv1.Identity) Identity {
	return Identity{i.GetKind(), i.GetClient(), i.GetPid(), i.GetProcess()}
}

// A Layer is a dispatch key, a backend's name or a mode.
type Layer struct {
	Kind     string // "key", "backend" or "mode"
	Name     string
	Key      string // that it is, names or runs at
	Everyone bool   // all clients' calls include it
	Owner    Identity
}

// Layers gives the daemon's layers, from the highest priority down.
func (c *Client) Layers(ctx context.Context) ([]Layer, error) {
	var e exchange
	e.request.Body = &opdv1.SessionRequest_Layers{Layers: &opdv1.LayersRequest{}}
	r, err := c.do(ctx, &e)
	if err != nil {
		return nil, err
	}
	return convertAll(r.GetLayers().GetLayers(), func(l *opdv1.Layer) Layer {
		return Layer{l.Kind, l.Name, l.Key, l.Everyone, identityOf(l.Owner)}
	}), nil
}

// An Explanation gives the dispatcher's choices for a call. Its sets have their lowest key first.
type Explanation struct {
	Op, Schema              string   // of the overload
	FromArguments, Included []string // the two parts of the key set
	Masked                  []Step   // the keys that were taken out, highest first
	Keys                    []string // those that are left
	Kernels                 []Step   // what would run, in order, if each kernel passed the call on
}

// A Step is what happens to a call at one key.
type Step struct {
	Key string
	// For a masked key, "excluded" or "fallthrough". Else "kernel", "none", or one of the daemon's own:
	// "backend_select", "modes", "vmap", "loop" or "cpu".
	Kind         string
	Registration int64  // as [Registration.ID] gives it, or 0 if built in
	RegisteredAt string // Key, or an alias key
	Fallback     bool   // it was registered for every operator
	Mode         string // of a handler
	Owner        Identity
}

// Explain says what [Client.CallAll] would run with the same context and arguments, and runs nothing.
func (c *Client) Explain(ctx context.Context, op string, args ...any) (Explanation, error) {
	call := newCall(ctx, op, args)
	call.untie()
	call.explain = true
	r, err := c.ask(ctx, call)
	if err != nil {
		return Explanation{}, err
	}
	e := r.GetExplain()
	return Explanation{
		e.GetOp(), e.GetSchema(), e.GetFromArguments(), e.GetIncluded(),
		convertAll(e.GetMasked(), stepOf), e.GetKeys(), convertAll(e.GetKernels(), stepOf),
	}, nil
}

func stepOf(s *opdv1.Step) Step {
	return Step{s.Key, s.Kind, s.GetRegistration(), s.GetRegisteredAt(), s.Fallback, s.GetMode(), identityOf(s.Owner)}
}

func convertAll[From, To any](all []From, convert func(From) To) (converted []To) {
	for _, one := range all {
		converted = append(converted, convert(one))
	}
	return converted
}
