package opd

import (
	"context"
	"errors"
	"runtime/debug"
	"slices"
	"strings"
	"sync/atomic"

	"google.golang.org/grpc/codes"

	"opd.example/opd/opdv1"
)

// A Frame is one run of a kernel.
type Frame struct {
	Op   string   // as in "aten::add.Tensor"
	Key  string   // the dispatch key that was selected
	Keys []string // the call's key set, lowest first
	Args []any    // every argument in schema order, boxed as by [Client.CallAll]

	client  *Client
	id      int64
	lanes   lanes
	mirrors mirrors
	written atomic.Bool // the elements that came with the arguments may be stale
	ended   atomic.Bool

	alsoWritten []int64 // the arguments that this call writes with no `!` in the schema
}

// A BoxedKernel can serve any operator. It gives a value for each of the schema's returns.
type BoxedKernel func(ctx context.Context, f *Frame) ([]any, error)

// ErrRedispatch is not a failure: a kernel returns it to have the call go on below its key, with the
// same arguments. That is quicker than [Frame.Redispatch], but the kernel doesn't see the results.
var ErrRedispatch = errors.New("opd: redispatch")

type kernel struct {
	run    BoxedKernel
	schema *schema // nil for a fallback
	place  place
}

type frameKey struct{}

// FrameOf gives the frame of the kernel that was given ctx or an ancestor of it, or else nil.
func FrameOf(ctx context.Context) *Frame {
	f, _ := ctx.Value(frameKey{}).(*Frame)
	return f
}

// frameOf gives the frame that a request made with ctx is nested in, or nil.
func (c *Client) frameOf(ctx context.Context) *Frame {
	if f := FrameOf(ctx); f != nil && f.client == c && !f.ended.Load() {
		return f
	}
	return nil
}

func (f *Frame) mayHaveWritten() {
	if f != nil {
		f.written.Store(true)
	}
}

// Redispatch runs the same operator below the frame's key, or at those of the option [Keys]. It takes
// arguments and gives results as [Client.CallAll] does. With no arguments, it passes those that the
// kernel was called with. An [Array] parameter that the operator writes stands for its argument here:
// the kernel below sees the changes made to it so far, and it gets that kernel's.
func (f *Frame) Redispatch(ctx context.Context, args ...any) ([]any, error) {
	if f == nil || f.ended.Load() {
		return nil, fail(codes.FailedPrecondition, "only a kernel that is running can redispatch")
	}
	call := newCall(ctx, f.Op, args)
	call.redispatch = true
	for i, arg := range call.args {
		call.args[i] = f.mirrors.sourceOf(arg)
	}
	for i, k := range call.kwargs {
		call.kwargs[i].value = f.mirrors.sourceOf(k.value)
	}
	ctx = context.WithValue(ctx, frameKey{}, f)
	if err := f.mirrors.each(ctx, (*mirror).push); err != nil {
		return nil, err
	}
	results, err := f.client.run(ctx, call)
	if err != nil {
		return nil, err
	}
	if err := f.mirrors.each(ctx, (*mirror).pull); err != nil {
		eachTensor(results, (*Tensor).Free)
		return nil, err
	}
	return results, nil
}

// invoked runs in the session's reader.
func (c *Client) invoked(id int64, invoke *opdv1.Invoke) {
	k := &kernel{run: func(context.Context, *Frame) ([]any, error) { return nil, ErrRedispatch }}
	if found, ok := c.kernels.Load(invoke.Registration); ok { // else it has just been removed
		k = found.(*kernel)
	}
	go c.serve(id, invoke, k)
}

func (c *Client) serve(id int64, invoke *opdv1.Invoke, k *kernel) {
	f := &Frame{Op: invoke.Op, Key: invoke.Key, Keys: invoke.Keys, client: c, id: invoke.Frame, lanes: newLanes(frameLanes)}
	f.Args, f.alsoWritten = decode(invoke.Args, f.borrow), invoke.AlsoWritten
	// The daemon doesn't say when it gives up on a kernel, but by this time it has.
	ctx, cancel := context.WithTimeout(context.WithValue(c.session.ctx, frameKey{}, f), c.kernelTimeout)
	defer cancel()
	encoder := c.newEncoder(ctx)
	defer encoder.finish()

	var reply *opdv1.Reply
	defer func() {
		if cause := recover(); cause != nil {
			reply = failureReply(fail(codes.Unknown, "panic: %v\n\n%s", cause, debug.Stack()))
		} else if reply == nil {
			reply = failureReply(errors.New("the kernel's goroutine exited"))
		}
		f.ended.Store(true)
		c.reply(id, reply)
	}()
	reply = k.answer(ctx, f, encoder)
}

func (f *Frame) borrow(d *opdv1.Tensor) *Tensor {
	t := f.client.described(d)
	t.frame, t.inline = f, d.Data
	return t
}

func (k *kernel) answer(ctx context.Context, f *Frame, e *encoder) *opdv1.Reply {
	results, err := k.run(ctx, f)
	if errors.Is(err, ErrRedispatch) {
		return &opdv1.Reply{Outcome: &opdv1.Reply_Redispatch{Redispatch: true}}
	}
	s := k.schema
	if err == nil && s == nil && slices.ContainsFunc(results, mayBeTensorOrList) {
		s, err = f.client.schemaAt(ctx, f.Op, f.Key)
	}
	if err != nil {
		return failureReply(err)
	}
	values := make([]*opdv1.Value, len(results))
	for i, result := range results {
		if values[i], err = e.encode(result, s.returnAt(i).kind, 0); err != nil {
			return failureReply(asReplyFault(within(err, "the kernel's reply: result %d", i)))
		}
	}
	return &opdv1.Reply{Outcome: &opdv1.Reply_Results{Results: &opdv1.ValueList{Values: values}}}
}

// asReplyFault gives a bad result the code that the daemon gives one: the caller is not to blame.
func asReplyFault(err error) error {
	if errors.Is(err, ErrInvalidArgument) || errors.Is(err, ErrNotFound) {
		return &Error{codes.Internal, asError(err).Message}
	}
	return err
}

func failureReply(err error) *opdv1.Reply {
	const end = 4 << 10 // the daemon keeps no more than this of either end
	failure := asError(err)
	text := failure.Message
	if len(text) > 2*end {
		text = text[:end] + text[len(text)-end:]
	}
	message := &opdv1.Error{Code: int32(failure.Code), Message: strings.ToValidUTF8(text, "\uFFFD")}
	return &opdv1.Reply{Outcome: &opdv1.Reply_Error{Error: message}}
}

func (c *Client) reply(id int64, reply *opdv1.Reply) {
	body := &opdv1.SessionRequest_Reply{Reply: reply}
	request := &opdv1.SessionRequest{Id: id, Body: body}
	message, err := encodeMessage(request, c.maxMessage)
	if err != nil {
		body.Reply = failureReply(within(err, "the kernel's reply"))
		message, _ = protobuf.Marshal(request) // its one string is UTF-8
	}
	c.session.send(message, id, nil)
}
