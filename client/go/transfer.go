package opd

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"

	"google.golang.org/grpc/codes"

	"opd.example/opd/opdv1"
)

// Elements move in pieces, far below gRPC's limit on a message. A few are in flight at once, so that
// neither side waits for the other.
const (
	pieceSize      = 512 << 10
	piecesInFlight = 4
)

// inPieces calls move for each piece of data, with the index of its first element.
func (c *Client) inPieces(data []byte, width int, move func(start int64, piece []byte) error) error {
	return inRanges(len(data), max(c.pieceSize/width, 1)*width, func(at, end int) error {
		return move(int64(at/width), data[at:end])
	})
}

// inRanges calls move for each range of total bytes. No bytes are one range, so that the daemon still
// has its say.
func inRanges(total, size int, move func(at, end int) error) error {
	if total <= size {
		return move(0, total)
	}
	var (
		workers sync.WaitGroup
		taken   atomic.Int64
		failure atomic.Pointer[error]
	)
	for range piecesInFlight {
		workers.Go(func() {
			for failure.Load() == nil {
				at := int(taken.Add(1)-1) * size
				if at >= total {
					return
				}
				if err := move(at, min(at+size, total)); err != nil {
					failure.CompareAndSwap(nil, &err)
				}
			}
		})
	}
	workers.Wait()
	if err := failure.Load(); err != nil {
		return *err
	}
	return nil
}

func (l local) message() *opdv1.Tensor {
	m := &opdv1.Tensor{Dtype: l.dtype, Shape: convertInts[int64](l.shape), Device: l.device}
	if l.device != "meta" {
		m.Data = present(l.data)
	}
	return m
}

// present keeps empty data from being taken for an absent field.
func present(data []byte) []byte {
	if data == nil {
		return []byte{}
	}
	return data
}

func (c *Client) put(ctx context.Context, tensor *opdv1.Tensor) (*Tensor, error) {
	var e exchange
	e.request.Body = &opdv1.SessionRequest_Put{Put: &opdv1.PutRequest{Id: c.newHandleID(), Tensor: tensor}}
	r, err := c.do(ctx, &e)
	if err != nil {
		return nil, err
	}
	return c.own(r.GetPut()), nil
}

func (c *Client) upload(ctx context.Context, l local) (*Tensor, error) {
	m := l.message()
	if len(l.data) <= c.pieceSize {
		return c.put(ctx, m)
	}
	return c.allocate(ctx, m, func(t *Tensor) error { return t.store(ctx, l.data) })
}

// allocate makes a tensor as described, and keeps it if fill succeeds.
func (c *Client) allocate(ctx context.Context, m *opdv1.Tensor, fill func(*Tensor) error) (*Tensor, error) {
	var e exchange
	e.request.Body = &opdv1.SessionRequest_Allocate{
		Allocate: &opdv1.AllocateRequest{Id: c.newHandleID(), Dtype: m.Dtype, Shape: m.Shape, Device: m.Device},
	}
	r, err := c.do(ctx, &e)
	if err != nil {
		return nil, err
	}
	t := c.own(r.GetAllocate())
	if err := fill(t); err != nil {
		t.Free()
		return nil, err
	}
	return t, nil
}

// uploadFile makes a uint8 tensor of a regular file's bytes, and holds only a few pieces at a time.
func (c *Client) uploadFile(ctx context.Context, path string) (*Tensor, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0) // a pipe would wait for a writer
	if err != nil {
		return nil, fileError(err)
	}
	defer file.Close()
	about, err := file.Stat()
	if err != nil {
		return nil, fileError(err)
	}
	if !about.Mode().IsRegular() {
		return nil, invalid("it is not a regular file")
	}
	buffers := sync.Pool{New: func() any { return new(make([]byte, c.pieceSize)) }}
	return c.allocate(ctx, &opdv1.Tensor{Dtype: "uint8", Shape: []int64{about.Size()}}, func(t *Tensor) error {
		return inRanges(int(about.Size()), c.pieceSize, func(at, end int) error {
			buffer := buffers.Get().(*[]byte)
			defer buffers.Put(buffer)
			piece := (*buffer)[:end-at]
			if _, err := file.ReadAt(piece, int64(at)); err != nil {
				return fileError(err)
			}
			return t.storePiece(ctx, int64(at), piece)
		})
	})
}

func fileError(err error) error {
	code := codes.FailedPrecondition
	if errors.Is(err, fs.ErrNotExist) {
		code = codes.NotFound
	}
	if err == io.EOF {
		return fail(code, "it shrank while it was read")
	}
	return fail(code, "%v", cmp.Or(errors.Unwrap(err), err)) // without the path, which the caller adds
}

// store sets all of the elements.
func (t *Tensor) store(ctx context.Context, data []byte) error {
	t.frame.mayHaveWritten()
	t.client.frameOf(ctx).mayHaveWritten()
	return t.client.inPieces(data, elementSize(t.dtype), func(start int64, piece []byte) error {
		return t.storePiece(ctx, start, piece)
	})
}

func (t *Tensor) storePiece(ctx context.Context, start int64, piece []byte) error {
	defer runtime.KeepAlive(t)
	var e exchange
	e.request.Body = &opdv1.SessionRequest_Write{
		Write: &opdv1.WriteRequest{Id: t.id, Start: &start, Data: present(piece)},
	}
	_, err := t.client.do(ctx, &e)
	return err
}

// download fills into with the elements from an index on.
func (t *Tensor) download(ctx context.Context, first int, into []byte) error {
	defer runtime.KeepAlive(t)
	width := elementSize(t.dtype)
	if t.inline != nil && !t.frame.written.Load() {
		t.copyElements(into, t.inline[first*width:])
		return nil
	}
	return t.client.inPieces(into, width, func(start int64, piece []byte) error {
		var e exchange
		e.request.Body = &opdv1.SessionRequest_Get{
			Get: &opdv1.GetRequest{Id: t.id, Start: new(int64(first) + start), Count: new(int64(len(piece) / width))},
		}
		r, err := t.client.do(ctx, &e)
		if err != nil {
			return err
		}
		defer r.release()
		data := r.GetGet().GetData()
		if len(data) != len(piece) {
			return fail(codes.Internal, "asked the daemon for %d bytes, got %d", len(piece), len(data))
		}
		t.copyElements(piece, data)
		return nil
	})
}

func (t *Tensor) copyElements(to, from []byte) {
	copy(to, from)
	if t.dtype == "bool" { // any byte but 0 is true to the daemon, and only 1 is to Go
		for i := range to {
			to[i] = min(to[i], 1)
		}
	}
}
