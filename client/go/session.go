package opd

import (
	"cmp"
	"context"
	"errors"
	"math"
	"net"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/metadata"

	"opd.example/opd/opdv1"
)

// A session is one Session stream. One goroutine reads it and another writes it, and nothing else
// ever waits for the daemon to read, so neither side can block the other.
type session struct {
	ctx    context.Context // ends with the session, and its cause says why
	end    context.CancelCauseFunc
	stream opdv1.Dispatcher_SessionClient
	closed chan struct{} // once the socket is closed
	lastID atomic.Int64

	mu        sync.Mutex
	waiting   map[int64]func(*response) // nil once the session has ended
	outbox    []mem.BufferSlice
	wake      chan struct{} // for the writer
	freed     []int64       // handles that the daemon has yet to hear of
	freeBatch int           // how many of those are worth a message
	freeTimed bool          // flushFrees is due
}

const (
	window     = 8 << 20 // of HTTP/2; a fixed one saves gRPC's pings that measure the link
	bufferSize = 256 << 10
	freeDelay  = 10 * time.Millisecond
)

// openSession takes over socket. Its owner calls read.
func openSession(ctx context.Context, socket net.Conn, to target) (*session, error) {
	s := &session{
		closed:  make(chan struct{}),
		waiting: map[int64]func(*response){},
		wake:    make(chan struct{}, 1),
	}
	s.ctx, s.end = context.WithCancelCause(context.Background())
	heard := &refusable{Conn: socket}
	conn, err := newConn(heard, to)
	context.AfterFunc(s.ctx, func() {
		if conn != nil {
			conn.Close()
		}
		socket.Close()
		close(s.closed)
	})
	if err == nil {
		stop := context.AfterFunc(ctx, func() { s.end(asError(ctx.Err())) })
		err = s.greet(conn, to.token)
		stop()
	}
	if refusal := heard.refusal.Load(); refusal != nil {
		err = refusal
	}
	if err != nil {
		s.end(asError(err))
		return nil, s.err()
	}
	go s.write()
	return s, nil
}

func newConn(socket net.Conn, to target) (*grpc.ClientConn, error) {
	var used atomic.Bool
	once := func(context.Context, string) (net.Conn, error) {
		if used.Swap(true) {
			return nil, errors.New("the connection has ended") // a new one would be a new client
		}
		return socket, nil
	}
	security := insecure.NewCredentials()
	if to.tls != nil {
		security = credentials.NewTLS(to.tls)
	}
	authority := &url.URL{Scheme: "passthrough", Path: "/" + cmp.Or(to.hostPort, "localhost")}
	return grpc.NewClient(authority.String(),
		grpc.WithContextDialer(once),
		grpc.WithTransportCredentials(security),
		grpc.WithDisableRetry(),
		grpc.WithStaticStreamWindowSize(window),
		grpc.WithStaticConnWindowSize(window),
		grpc.WithReadBufferSize(bufferSize),
		grpc.WithWriteBufferSize(bufferSize))
}

func (s *session) greet(conn *grpc.ClientConn, token string) (err error) {
	ctx := s.ctx
	if token != "" {
		ctx = metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+token)
	}
	// Elements come in small pieces, but a kernel's strings and lists can't, and a message past the
	// limit would end the session.
	unlimited := grpc.MaxCallRecvMsgSize(math.MaxInt32)
	s.stream, err = opdv1.NewDispatcherClient(conn).Session(ctx, grpc.ForceCodecV2(codec{}), unlimited)
	if err != nil {
		return err
	}
	var first response
	if err := s.stream.RecvMsg(&first); err != nil {
		return err
	}
	if welcome := first.GetWelcome(); welcome.GetProtocol() != protocol {
		return fail(codes.FailedPrecondition, "the daemon (opd %s) speaks protocol %d, and this package (opd %s) speaks protocol %d",
			welcome.GetVersion(), welcome.GetProtocol(), Version, protocol)
	}
	return nil
}

// err says why the session has ended, or is nil.
func (s *session) err() error { return context.Cause(s.ctx) }

// read delivers the daemon's messages, in order, until the session ends.
func (s *session) read(invoked func(id int64, invoke *opdv1.Invoke)) {
	for {
		r := new(response)
		if err := s.stream.RecvMsg(r); err != nil {
			s.end(fail(codes.Unavailable, "the connection to the daemon has ended: %s", asError(err).Message))
			break
		}
		if invoke := r.GetInvoke(); invoke != nil {
			invoked(r.Id, invoke)
			continue
		}
		s.mu.Lock()
		answered := s.waiting[r.Id]
		delete(s.waiting, r.Id)
		s.mu.Unlock()
		if answered != nil {
			answered(r)
		}
	}
	s.mu.Lock()
	s.waiting, s.outbox, s.freed = nil, nil, nil
	s.mu.Unlock()
}

func (s *session) write() {
	var batch []mem.BufferSlice
	for {
		select {
		case <-s.wake:
		case <-s.ctx.Done():
			return
		}
		s.mu.Lock()
		batch, s.outbox = s.outbox, batch[:0]
		s.mu.Unlock()
		for _, message := range batch {
			if s.stream.SendMsg(message) != nil {
				return // the reader learns why
			}
		}
		clear(batch)
	}
}

// encodeMessage refuses what the daemon would not read.
func encodeMessage(request *opdv1.SessionRequest, most int64) (mem.BufferSlice, error) {
	message, err := protobuf.Marshal(request)
	if err != nil {
		return nil, invalid("%v", err)
	}
	if size := message.Len(); int64(size) > most {
		message.Free()
		return nil, fail(codes.ResourceExhausted, "a message of %d bytes is past the limit of %d (--max-message)", size, most)
	}
	return message, nil
}

// send never waits. Unless it is nil, answered runs in the reader when the answer to id comes.
func (s *session) send(message mem.BufferSlice, id int64, answered func(*response)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.waiting == nil {
		return
	}
	if answered != nil {
		s.waiting[id] = answered
	}
	s.post(message)
}

// cancel asks the daemon to stop a request. Its answer still comes.
func (s *session) cancel(id int64) {
	body := &opdv1.SessionRequest_Cancel{Cancel: &opdv1.CancelRequest{Request: &id}}
	message, _ := protobuf.Marshal(&opdv1.SessionRequest{Notify: true, Body: body}) // only a string can fail
	s.send(message, 0, nil)
}

// free ends a handle, after all that has been sent. Unless urgent, it waits a moment for others,
// since a message for each would double the cost of a small call.
func (s *session) free(id int64, urgent bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.waiting == nil {
		return
	}
	s.freed = append(s.freed, id)
	if urgent || len(s.freed) >= s.freeBatch {
		s.postFrees()
	} else if !s.freeTimed {
		s.freeTimed = true
		time.AfterFunc(freeDelay, s.flushFrees)
	}
}

func (s *session) flushFrees() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.freeTimed = false
	s.postFrees()
}

// The next two need the lock.

func (s *session) postFrees() {
	if len(s.freed) == 0 {
		return
	}
	body := &opdv1.SessionRequest_Free{Free: &opdv1.FreeRequest{Ids: s.freed}}
	message, _ := protobuf.Marshal(&opdv1.SessionRequest{Notify: true, Body: body}) // only a string can fail
	s.freed = s.freed[:0]
	s.post(message)
}

func (s *session) post(message mem.BufferSlice) {
	s.outbox = append(s.outbox, message)
	select {
	case s.wake <- struct{}{}:
	default:
	}
}
