package opd

import (
	"context"
	"time"

	"opd.example/opd/opdv1"
)

// A WatchFilter passes the calls that meet all of its fields that are set.
type WatchFilter struct {
	Op          string        // the operator's name has this text, in either case
	Key         string        // a kernel ran at this key
	PID         int64         // the caller is this process
	MaxDepth    *int64        // new(int64(0)) leaves out nested calls
	MinDuration time.Duration // with its nested calls
	Errors      bool          // it failed
}

// A WatchedCall is a call that has ended.
type WatchedCall struct {
	Call, Parent int64 // numbered as they start; Parent is 0 unless this is nested
	Op           string
	Tensors      []WatchedTensor // among the arguments
	Keys         []string        // where its kernels ran, in order
	Cut          bool            // some tensors or keys were left out
	Depth        int64           // how many kernels were running around it
	Caller       Identity        // who made the outermost call
	Status       string          // "OK", or an error's code, as in "NOT_FOUND"
	Start        time.Duration   // since the watch began
	Duration     time.Duration
}

// A WatchedTensor describes an argument of a [WatchedCall].
type WatchedTensor struct {
	DType  string
	Shape  []int
	Device string
}

// A Watcher is a feed of calls, which lasts until it is removed.
type Watcher struct {
	*Registration
	// One request is out at a time. It outlasts a Read that gives up, and its answer waits for the
	// next, since the daemon gives each call only once.
	asked   chan struct{}
	answers chan watchAnswer
}

type watchAnswer struct {
	*response
	err error
}

// watchWait bounds how long an idle watcher holds a lane at a stretch.
const watchWait = 250 * time.Millisecond

// Watch begins to record the calls of all clients. They never wait for a watcher.
func (c *Client) Watch(ctx context.Context, filter WatchFilter) (*Watcher, error) {
	var e exchange
	e.request.Body = &opdv1.SessionRequest_Watch{Watch: &opdv1.WatchRequest{
		Op: filter.Op, Key: filter.Key, Pid: filter.PID, Depth: filter.MaxDepth,
		MinNs: filter.MinDuration.Nanoseconds(), Errors: filter.Errors,
	}}
	r, err := c.hold(ctx, &e, place{})
	if err != nil {
		return nil, err
	}
	return &Watcher{r, make(chan struct{}, 1), make(chan watchAnswer, 1)}, nil
}

// Read waits for calls, and gives some in the order in which they ended. If it is called too seldom,
// lost counts those that the daemon has dropped before them, whatever the filter. Once the watcher is
// removed it fails with [ErrNotFound].
func (w *Watcher) Read(ctx context.Context) (calls []WatchedCall, lost int64, err error) {
	for len(calls) == 0 && lost == 0 {
		select {
		case w.asked <- struct{}{}:
			go w.ask()
		case answer := <-w.answers:
			<-w.asked
			if answer.err != nil {
				return nil, 0, answer.err
			}
			read := answer.GetReadWatch()
			calls, lost = convertAll(read.GetCalls(), watchedCallOf), read.GetLost()
		case <-ctx.Done():
			return nil, 0, asError(ctx.Err())
		}
	}
	return calls, lost, nil
}

func (w *Watcher) ask() {
	var e exchange
	e.request.Body = &opdv1.SessionRequest_ReadWatch{
		ReadWatch: &opdv1.ReadWatchRequest{Watch: w.id, WaitMs: watchWait.Milliseconds()},
	}
	r, err := w.client.do(context.Background(), &e)
	w.answers <- watchAnswer{r, err}
}

func watchedCallOf(c *opdv1.WatchedCall) WatchedCall {
	tensors := convertAll(c.Tensors, func(t *opdv1.WatchedTensor) WatchedTensor {
		return WatchedTensor{t.Dtype, convertInts[int](t.Shape), t.Device}
	})
	return WatchedCall{
		c.Call, c.Parent, c.Op, tensors, c.Keys, c.Cut, c.Depth, identityOf(c.Caller), c.Status,
		time.Duration(c.StartNs), time.Duration(c.DurationNs),
	}
}
