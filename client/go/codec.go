package opd

import (
	"google.golang.org/grpc/encoding"
	protocodec "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"opd.example/opd/opdv1"
)

// codec is gRPC's protobuf codec with two changes.
//
// It sends messages that are encoded already. Each caller encodes its own, so one that can't be
// encoded fails alone, where gRPC would end the stream, and a cancelled call keeps no hold on its
// caller's slices.
//
// It leaves the elements of a `get` in gRPC's pooled buffer. Decoding them would make as much
// garbage as the tensor is large, and the collector lets that much pile up.
type codec struct{}

var protobuf = encoding.GetCodecV2(protocodec.Name)

// A response is a message from the daemon. The data of a `get` is valid until release.
type response struct {
	opdv1.SessionResponse
	buffer mem.Buffer
}

func (r *response) release() {
	if r.buffer != nil {
		r.buffer.Free()
	}
}

func (codec) Name() string { return protocodec.Name }

func (codec) Marshal(encoded any) (mem.BufferSlice, error) { return encoded.(mem.BufferSlice), nil }

func (codec) Unmarshal(data mem.BufferSlice, into any) error {
	const getField, dataField = 14, 5 // of SessionResponse, and of Tensor
	r := into.(*response)
	buffer := data.MaterializeToBuffer(mem.DefaultBufferPool())
	message := buffer.ReadOnlyData()
	before, tensor, after := cutField(message, getField)
	_, elements, _ := cutField(tensor, dataField)
	if elements == nil {
		defer buffer.Free()
		return proto.Unmarshal(message, &r.SessionResponse)
	}
	r.buffer = buffer
	err := proto.Unmarshal(append(before[:len(before):len(before)], after...), &r.SessionResponse)
	r.Body = &opdv1.SessionResponse_Get{Get: &opdv1.Tensor{Data: elements}}
	return err
}

// cutField slices an encoded message around a field of bytes. The value is nil if there is none.
func cutField(message []byte, field protowire.Number) (before, value, after []byte) {
	for rest := message; len(rest) > 0; {
		number, kind, size := protowire.ConsumeField(rest)
		if size < 0 {
			break
		}
		if number == field && kind == protowire.BytesType {
			_, _, tagSize := protowire.ConsumeTag(rest)
			value, _ = protowire.ConsumeBytes(rest[tagSize:])
			return message[:len(message)-len(rest)], value, rest[size:]
		}
		rest = rest[size:]
	}
	return message, nil, nil
}
