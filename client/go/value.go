package opd

import (
	"context"
	"math"
	"reflect"
	"unicode/utf8"

	"opd.example/opd/opdv1"
)

// An encoder turns Go values into those of one message. Arrays go in the message while it has room,
// and the rest go ahead of it as handles.
type encoder struct {
	ctx      context.Context
	client   *Client
	room     int
	named    []*Tensor // which must not be collected until the message is sent
	uploaded []*Tensor
}

const (
	tensorOverhead = 64 // bytes in a message, roughly
	maxNesting     = 32 // the daemon's own limit, which here ends the walk of a cycle
	longList       = 4096
)

func (c *Client) newEncoder(ctx context.Context) *encoder {
	return &encoder{ctx: ctx, client: c, room: c.pieceSize}
}

// finish is for when the message has been sent, or never will be.
func (e *encoder) finish() {
	for _, t := range e.uploaded {
		t.Free()
	}
	e.named = nil
}

// encode takes the kind that the schema expects, if that is known.
func (e *encoder) encode(value any, want kind, depth int) (*opdv1.Value, error) {
	v := reflect.ValueOf(value)
	if !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil() {
		return &opdv1.Value{}, nil
	}
	if depth > maxNesting {
		return nil, invalid("the value nests deeper than %d levels", maxNesting)
	}
	want, _ = want.optional()
	switch value := value.(type) {
	case *Tensor:
		return e.handle(value)
	case anyArray:
		return e.array(value)
	case interface{ Float32() float32 }:
		v = reflect.ValueOf(value.Float32())
	case CallOption:
		return nil, invalid("an option can't be a value")
	}
	switch {
	case v.Kind() == reflect.Bool:
		return &opdv1.Value{Kind: &opdv1.Value_Bool{Bool: v.Bool()}}, nil
	case v.CanInt():
		return &opdv1.Value{Kind: &opdv1.Value_Int{Int: v.Int()}}, nil
	case v.CanUint() && v.Uint() > math.MaxInt64:
		return nil, invalid("%d is too large for an int", v.Uint())
	case v.CanUint():
		return &opdv1.Value{Kind: &opdv1.Value_Int{Int: int64(v.Uint())}}, nil
	case v.CanFloat():
		return &opdv1.Value{Kind: &opdv1.Value_Float{Float: v.Float()}}, nil
	case v.Kind() == reflect.String && !utf8.ValidString(v.String()):
		return nil, invalid("the string is not UTF-8")
	case v.Kind() == reflect.String:
		return &opdv1.Value{Kind: &opdv1.Value_String_{String_: v.String()}}, nil
	case v.Kind() == reflect.Pointer:
		return e.encode(v.Elem().Interface(), want, depth+1)
	case !isSequence(v.Type()):
		return nil, invalid("a %T can't be sent", value)
	case isTensor(v, want):
		return e.array(value)
	}
	return e.list(v, want, depth)
}

// isTensor says whether a slice is to be a tensor rather than a list. With no schema to go by, it is
// a list if the daemon could read that as either: as a list, or as the same tensor.
func isTensor(v reflect.Value, want kind) bool {
	element, depth := leafOf(v.Type())
	if element == nil || depth == 0 {
		return false
	}
	if want != "" {
		return want == "Tensor"
	}
	if v.Kind() == reflect.Slice && v.IsNil() {
		return false
	}
	exact := element.Kind() == reflect.Int64 || element.Kind() == reflect.Bool
	return !exact || depth > 1 || v.Len() > longList
}

func (e *encoder) list(v reflect.Value, want kind, depth int) (*opdv1.Value, error) {
	element, _ := want.list()
	values := make([]*opdv1.Value, v.Len())
	for i := range values {
		var err error
		if values[i], err = e.encode(v.Index(i).Interface(), element, depth+1); err != nil {
			return nil, err
		}
	}
	return &opdv1.Value{Kind: &opdv1.Value_List{List: &opdv1.ValueList{Values: values}}}, nil
}

func (e *encoder) handle(t *Tensor) (*opdv1.Value, error) {
	if err := t.usable(); err != nil {
		return nil, err
	}
	if t.number != nil {
		return e.encode(t.number, "", 0)
	}
	if t.client != e.client {
		return nil, invalid("the tensor belongs to another client")
	}
	e.named = append(e.named, t)
	return &opdv1.Value{Kind: &opdv1.Value_Tensor{Tensor: &opdv1.Tensor{Id: t.id}}}, nil
}

func (e *encoder) array(data any) (*opdv1.Value, error) {
	l, err := localOf(data)
	if err == nil {
		err = l.check()
	}
	if err != nil {
		return nil, err
	}
	if size := len(l.data) + tensorOverhead; size <= e.room {
		e.room -= size
		return &opdv1.Value{Kind: &opdv1.Value_Tensor{Tensor: l.message()}}, nil
	}
	t, err := e.client.upload(e.ctx, l)
	if err != nil {
		return nil, err
	}
	e.uploaded = append(e.uploaded, t)
	return &opdv1.Value{Kind: &opdv1.Value_Tensor{Tensor: &opdv1.Tensor{Id: t.id, Temporary: true}}}, nil
}

// decode gives boxed values: nil, bool, int64, float64, string, *Tensor or []any.
func decode(values []*opdv1.Value, tensor func(*opdv1.Tensor) *Tensor) []any {
	boxed := make([]any, len(values))
	for i, value := range values {
		switch value := value.GetKind().(type) {
		case *opdv1.Value_Bool:
			boxed[i] = value.Bool
		case *opdv1.Value_Int:
			boxed[i] = value.Int
		case *opdv1.Value_Float:
			boxed[i] = value.Float
		case *opdv1.Value_String_:
			boxed[i] = value.String_
		case *opdv1.Value_List:
			boxed[i] = decode(value.List.GetValues(), tensor)
		case *opdv1.Value_Tensor:
			boxed[i] = tensor(value.Tensor)
		}
	}
	return boxed
}

// eachTensor visits the tensors in a boxed value, or in a slice of them.
func eachTensor(value any, visit func(*Tensor)) {
	switch value := value.(type) {
	case *Tensor:
		if value != nil {
			visit(value)
		}
	case []*Tensor:
		for _, t := range value {
			eachTensor(t, visit)
		}
	case []any:
		for _, item := range value {
			eachTensor(item, visit)
		}
	}
}
