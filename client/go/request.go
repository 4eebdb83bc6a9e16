package opd

import (
	"context"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/reflect/protoreflect"

	"opd.example/opd/opdv1"
)

// Note [Lanes]: a request holds a lane from when it is sent until its answer comes, even if its
// caller has given up. A lane is one of the daemon's streams, so no request queues behind another,
// and there are too few lanes to reach the daemon's limits, so extra callers wait here rather than
// fail there. Each frame has lanes of its own, since the client's may all be waiting for it.
type lanes chan int64

const (
	clientLanes = 1024
	frameLanes  = piecesInFlight
)

func newLanes(count int64) lanes {
	free := make(lanes, count)
	for i := range count {
		free <- -1 - i // the streams from 0 up are for the option Stream
	}
	return free
}

// An exchange is a request and how it is to be made.
type exchange struct {
	request opdv1.SessionRequest
	stream  *int64          // in place of its lane's
	accept  func(*response) // runs in the reader on success, before any later message is read
}

// do sends a request and waits for its answer.
func (c *Client) do(ctx context.Context, e *exchange) (*response, error) {
	parent, free := int64(0), c.lanes
	if f := c.frameOf(ctx); f != nil {
		parent, free = f.id, f.lanes
	}
	lane, err := c.takeLane(ctx, free)
	if err != nil {
		return nil, err
	}
	stream := lane
	if e.stream != nil {
		stream = *e.stream
	}
	route(ctx, &e.request, stream, parent)
	e.request.Id = c.session.lastID.Add(1)
	message, err := encodeMessage(&e.request, c.maxMessage)
	if err != nil {
		free <- lane
		return nil, err
	}

	answer, accept := make(chan *response, 1), e.accept
	var claimed atomic.Bool // by the reader when it has the answer, or by the caller as it gives up
	c.session.send(message, e.request.Id, func(r *response) {
		free <- lane
		if claimed.Swap(true) {
			c.discard(r)
			return
		}
		if accept != nil && r.GetError() == nil {
			accept(r)
		}
		answer <- r
	})
	select {
	case r := <-answer:
		return outcome(r)
	case <-ctx.Done():
	case <-c.Done():
	}
	if claimed.Swap(true) {
		return outcome(<-answer)
	}
	if e.request.GetCall() != nil || e.request.GetRedispatch() != nil {
		c.session.cancel(e.request.Id)
	}
	return nil, c.interruption(ctx)
}

func outcome(r *response) (*response, error) {
	if failure := r.GetError(); failure != nil {
		return nil, &Error{codes.Code(failure.Code), failure.Message}
	}
	return r, nil
}

// interruption says why no request can be made with ctx, or is nil.
func (c *Client) interruption(ctx context.Context) error {
	if err := c.Err(); err != nil {
		return err
	}
	if err := ctx.Err(); err != nil {
		return asError(err)
	}
	return nil
}

func (c *Client) takeLane(ctx context.Context, free lanes) (int64, error) {
	if err := c.interruption(ctx); err != nil {
		return 0, err
	}
	select {
	case lane := <-free:
		return lane, nil
	case <-ctx.Done():
	case <-c.Done():
	}
	return 0, c.interruption(ctx)
}

var requestBody = new(opdv1.SessionRequest).ProtoReflect().Descriptor().Oneofs().ByName("body")

// route sets the three fields that every request has.
func route(ctx context.Context, request *opdv1.SessionRequest, stream, parent int64) {
	outer := request.ProtoReflect()
	body := outer.Get(outer.WhichOneof(requestBody)).Message()
	set := func(name protoreflect.Name, value int64) {
		body.Set(body.Descriptor().Fields().ByName(name), protoreflect.ValueOfInt64(value))
	}
	if parent != 0 {
		set("parent", parent)
	} else {
		set("stream", stream)
	}
	if deadline, ok := ctx.Deadline(); ok {
		set("timeout_ms", int64(max(time.Until(deadline), 0)/time.Millisecond)+1)
	}
}

// discard undoes what a request has made for a caller who no longer waits.
func (c *Client) discard(r *response) {
	switch body := r.Body.(type) {
	case *opdv1.SessionResponse_Call:
		c.freeValues(body.Call.Results)
	case *opdv1.SessionResponse_Redispatch:
		c.freeValues(body.Redispatch.Results)
	case *opdv1.SessionResponse_Put:
		c.session.free(body.Put.Id, true)
	case *opdv1.SessionResponse_Allocate:
		c.session.free(body.Allocate.Id, true)
	default:
		if made := registrationIn(r); made != nil {
			go c.unregister(context.Background(), made.Registration)
		}
	}
	r.release()
}

func (c *Client) freeValues(values []*opdv1.Value) {
	for _, value := range values {
		if tensor := value.GetTensor(); tensor != nil {
			c.session.free(tensor.Id, true)
		}
		c.freeValues(value.GetList().GetValues())
	}
}
