package opd

import (
	"bytes"
	"errors"
	"net"
	"sync/atomic"
	"syscall"

	"google.golang.org/grpc/codes"
)

// A refusable socket notes why the daemon turned it away. The daemon does that before it knows which
// wire the client speaks, so it says why in msgpack-RPC, which gRPC can't read.
type refusable struct {
	net.Conn
	heard   bool // only the reader has it
	refusal atomic.Pointer[Error]
}

func (r *refusable) Read(into []byte) (int, error) {
	n, err := r.Conn.Read(into)
	if !r.heard && n > 0 {
		r.heard = true
		r.refusal.Store(parseRefusal(into[:n]))
	}
	return n, err
}

// Write leaves it to the reader to find that the daemon has closed, after its last words.
func (r *refusable) Write(data []byte) (int, error) {
	n, err := r.Conn.Write(data)
	if errors.Is(err, syscall.EPIPE) {
		return len(data), nil
	}
	return n, err
}

// parseRefusal reads [1, 0, [code, message], nil], or gives nil.
func parseRefusal(data []byte) *Error {
	const fixstr, fixstrEnd, str8, str16 = 0xa0, 0xc0, 0xd9, 0xda
	body, ok := bytes.CutPrefix(bytes.TrimSuffix(data, []byte{0xc0}), []byte{0x94, 1, 0, 0x92})
	if !ok || len(body) < 4 || body[0] == 0 || codes.Code(body[0]) > codes.Unauthenticated {
		return nil
	}
	code := codes.Code(body[0])
	switch form := body[1]; {
	case form >= fixstr && form < fixstrEnd:
		return &Error{code, string(body[2:])}
	case form == str8:
		return &Error{code, string(body[3:])}
	case form == str16:
		return &Error{code, string(body[4:])}
	}
	return nil
}
