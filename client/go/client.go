package opd

import (
	"cmp"
	"context"
	"crypto/tls"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"

	"opd.example/opd/opdv1"
)

// A Client is a connection to the daemon. It owns its tensors and registrations, which end with it,
// and it never reconnects. Its methods may be called from any goroutine.
type Client struct {
	session *session
	lanes   lanes

	// These follow from the daemon's limits.
	maxMessage    int64
	maxMemory     int64
	pieceSize     int // the most bytes of elements in one message
	kernelTimeout time.Duration
	collectAfter  int64

	lastHandle    atomic.Uint32
	uncollected   atomic.Int64 // see Note [The collector can't see the daemon]
	kernels       sync.Map     // from a registration's id to its kernel
	atenSchemas   sync.Map     // from a name and a key to their *schema
	atenOverloads sync.Map     // from a name to its overloads
	levels        sync.Map     // from an id to its *level
}

// A ConnectOption changes how [Connect] connects.
type ConnectOption func(*connectOptions)

type connectOptions struct {
	socket, tokenFile string
	tls               *tls.Config
}

// Socket names the daemon's socket, as a path or as tcp://HOST:PORT. By default it is $OPD_SOCKET,
// else where the daemon puts it.
func Socket(address string) ConnectOption { return func(o *connectOptions) { o.socket = address } }

// TokenFile names the file with the token, which TCP needs. By default it is $OPD_TOKEN_FILE.
func TokenFile(path string) ConnectOption { return func(o *connectOptions) { o.tokenFile = path } }

// TLS is for a TCP address at which a proxy ends TLS for the daemon. An empty or nil config trusts
// the system's roots, and expects the address's host in the certificate.
func TLS(config *tls.Config) ConnectOption {
	return func(o *connectOptions) { o.tls = cmp.Or(config, &tls.Config{}) }
}

const connectTimeout = 10 * time.Second

// Connect connects to a running daemon. The context bounds only the connecting. If it has no
// deadline, the daemon has ten seconds to answer.
func Connect(ctx context.Context, options ...ConnectOption) (*Client, error) {
	var o connectOptions
	for _, option := range options {
		option(&o)
	}
	to, err := findTarget(o)
	if err != nil {
		return nil, err
	}
	if _, ok := ctx.Deadline(); !ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, connectTimeout)
		defer cancel()
	}
	socket, err := to.dial(ctx)
	if err != nil {
		return nil, err
	}
	s, err := openSession(ctx, socket, to)
	if err != nil {
		return nil, within(err, "connecting to %s", to.name)
	}
	c := &Client{session: s, lanes: newLanes(1), maxMessage: math.MaxInt32}
	go s.read(c.invoked)
	info, err := c.Info(ctx)
	if err != nil {
		c.Close()
		return nil, within(err, "connecting to %s", to.name)
	}
	c.keepWithin(info.Limits)
	return c, nil
}

// keepWithin leaves half of each limit for the requests of kernels.
func (c *Client) keepWithin(limits map[string]int64) {
	c.maxMessage = min(c.maxMessage, limits["max_message"])
	c.maxMemory = limits["max_memory"]
	c.pieceSize = int(min(pieceSize, c.maxMessage/2))
	c.kernelTimeout = time.Duration(limits["kernel_timeout"]) * time.Millisecond
	c.collectAfter = min(collectAfter, c.maxMemory/8, limits["max_handles"]/4*handleWeight)
	c.session.freeBatch = int(min(freeBatch, c.collectAfter/urgentWeight))
	c.lanes = newLanes(max(1, min(clientLanes, limits["max_streams"], limits["max_pending"]/2, limits["max_running"]/4)))
}

// Close ends the connection. Pending and later calls fail with [ErrUnavailable], and the contexts of
// running kernels are cancelled. The error is always nil.
func (c *Client) Close() error {
	c.session.end(fail(codes.Unavailable, "the client is closed"))
	<-c.session.closed
	return nil
}

// Done is closed once the client is closed or the daemon has gone. A program that only hosts
// kernels can wait for it. A daemon that is stopping is served until its running calls are over.
func (c *Client) Done() <-chan struct{} { return c.session.ctx.Done() }

// Err says why Done is closed, and is nil until then.
func (c *Client) Err() error { return c.session.err() }

// Info describes a daemon.
type Info struct {
	Version       string
	Protocol      int64
	CPUCapability string
	Threads       int64
	Limits        map[string]int64
}

// Info gives the daemon's version and limits.
func (c *Client) Info(ctx context.Context) (Info, error) {
	var e exchange
	e.request.Body = &opdv1.SessionRequest_Info{Info: &opdv1.InfoRequest{}}
	r, err := c.do(ctx, &e)
	if err != nil {
		return Info{}, err
	}
	i := r.GetInfo()
	return Info{i.GetVersion(), i.GetProtocol(), i.GetCpuCapability(), i.GetThreads(), i.GetLimits()}, nil
}

// Stats counts what all of a daemon's clients hold.
type Stats struct {
	Connections, Handles, TensorBytes, Registrations, Frames int64

	Segments, SegmentBytes int64           // of shared memory
	Keys, Modes, Levels    int64           // among the registrations; a backend's name counts as a key
	Fallbacks              []FallbackCount // the busiest first
}

// A FallbackCount says how often an operator took a backend's CPU fallback or, at the key "BatchRule",
// vmap's slow one.
type FallbackCount struct {
	Key, Op string
	Calls   int64
}

// Stats gives the daemon's present counts.
func (c *Client) Stats(ctx context.Context) (Stats, error) {
	c.session.flushFrees()
	var e exchange
	e.request.Body = &opdv1.SessionRequest_Stats{Stats: &opdv1.StatsRequest{}}
	r, err := c.do(ctx, &e)
	if err != nil {
		return Stats{}, err
	}
	s := r.GetStats()
	stats := Stats{
		s.GetConnections(), s.GetHandles(), s.GetTensorBytes(), s.GetRegistrations(), s.GetFrames(),
		s.GetSegments(), s.GetSegmentBytes(), s.GetKeys(), s.GetModes(), s.GetLevels(), nil,
	}
	for _, f := range s.GetFallbacks() {
		stats.Fallbacks = append(stats.Fallbacks, FallbackCount{f.GetKey(), f.GetOp(), f.GetCalls()})
	}
	return stats, nil
}

// ManualSeed restarts this client's random generator. Calls that are made one after another then
// give the same numbers each time.
func (c *Client) ManualSeed(ctx context.Context, seed int64) error {
	var e exchange
	e.request.Body = &opdv1.SessionRequest_Seed{Seed: &opdv1.SeedRequest{Seed: &seed}}
	_, err := c.do(ctx, &e)
	return err
}

// Ops gives every operator's name, sorted.
func (c *Client) Ops(ctx context.Context) ([]string, error) {
	var e exchange
	e.request.Body = &opdv1.SessionRequest_Ops{Ops: &opdv1.OpsRequest{}}
	r, err := c.do(ctx, &e)
	if err != nil {
		return nil, err
	}
	return r.GetOps().GetOps(), nil
}

// Schema gives an operator's schema, as PyTorch prints it.
func (c *Client) Schema(ctx context.Context, op string) (string, error) {
	return c.schemaText(ctx, op, "")
}

// RuleSchema gives the schema of an operator's batching rule, which is a kernel at the key "BatchRule".
func (c *Client) RuleSchema(ctx context.Context, op string) (string, error) {
	return c.schemaText(ctx, op, ruleKey)
}

func (c *Client) schemaText(ctx context.Context, op, key string) (string, error) {
	var e exchange
	e.request.Body = &opdv1.SessionRequest_Schema{Schema: &opdv1.SchemaRequest{Op: op, Key: key}}
	r, err := c.do(ctx, &e)
	if err != nil {
		return "", err
	}
	return r.GetSchema().GetSchema(), nil
}

// A Slot says what runs at one dispatch key.
type Slot struct {
	Kind         string // "kernel", "fallthrough" or "none"
	Registration int64  // as [Registration.ID] gives it, or 0 if built in
}

// Table gives an operator's slot for each runtime key, and for "Undefined".
func (c *Client) Table(ctx context.Context, op string) (map[string]Slot, error) {
	var e exchange
	e.request.Body = &opdv1.SessionRequest_Table{Table: &opdv1.TableRequest{Op: op}}
	r, err := c.do(ctx, &e)
	if err != nil {
		return nil, err
	}
	table := map[string]Slot{}
	for key, slot := range r.GetTable().GetSlots() {
		table[key] = Slot{slot.GetKind(), slot.GetRegistration()}
	}
	return table, nil
}
