package opd

import (
	"context"
	"math"
	"reflect"
	"slices"
	"unsafe"
)

// Element is the Go types of a tensor's elements, one for each dtype.
type Element interface {
	float64 | float32 | Float16 | BFloat16 | int64 | int32 | int16 | int8 | uint8 | bool
}

var elementTypes = map[string]reflect.Type{
	"float64":  reflect.TypeFor[float64](),
	"float32":  reflect.TypeFor[float32](),
	"float16":  reflect.TypeFor[Float16](),
	"bfloat16": reflect.TypeFor[BFloat16](),
	"int64":    reflect.TypeFor[int64](),
	"int32":    reflect.TypeFor[int32](),
	"int16":    reflect.TypeFor[int16](),
	"int8":     reflect.TypeFor[int8](),
	"uint8":    reflect.TypeFor[uint8](),
	"bool":     reflect.TypeFor[bool](),
}

var dtypes = func() map[reflect.Type]string {
	names := map[reflect.Type]string{}
	for name, element := range elementTypes {
		names[element] = name
	}
	return names
}()

// DTypeOf gives the name of T's dtype, such as "float32".
func DTypeOf[T Element]() string { return dtypes[reflect.TypeFor[T]()] }

func elementSize(dtype string) int { return int(elementTypes[dtype].Size()) }

// An Array is a tensor in this program's memory. It can be an argument, and a kernel's parameter or
// result.
type Array[T Element] struct {
	Data   []T    // row-major
	Shape  []int  // nil for one dimension; []int{} is no dimensions
	Device string // empty for "cpu"; on "meta" there is no Data
}

// anyArray and arrayPointer are an Array, and a pointer to one, of any element type.
type (
	anyArray     interface{ local() local }
	arrayPointer interface {
		load(context.Context, *Tensor) error
	}
)

func (a Array[T]) local() local {
	if a.Shape == nil {
		a.Shape = []int{len(a.Data)}
	}
	return local{DTypeOf[T](), a.Shape, a.Device, bytesOf(reflect.ValueOf(a.Data))}
}

func (a *Array[T]) load(ctx context.Context, t *Tensor) (err error) {
	a.Shape, a.Device = t.Shape(), t.Device()
	if a.Device == "meta" {
		return t.expectDType(DTypeOf[T]())
	}
	a.Data, err = Read[T](ctx, t)
	return err
}

// A local is an Array without its type. Go's memory has the wire's layout on every little-endian
// machine, and the daemon runs on no other.
type local struct {
	dtype  string
	shape  []int
	device string
	data   []byte
}

// bytesOf gives the memory of a slice of elements.
func bytesOf(slice reflect.Value) []byte {
	return unsafe.Slice((*byte)(slice.UnsafePointer()), slice.Len()*int(slice.Type().Elem().Size()))
}

// elementCount is -1 for a shape that no tensor has.
func elementCount(shape []int) int {
	count := 1
	for _, size := range shape {
		if size < 0 || size > 0 && count > math.MaxInt/size {
			return -1
		}
		count *= size
	}
	return count
}

func (l local) check() error {
	want, got := elementCount(l.shape), len(l.data)/elementSize(l.dtype)
	switch {
	case want < 0:
		return invalid("no tensor has the shape %v", l.shape)
	case l.device == "meta" && got > 0:
		return invalid("a meta tensor has no data")
	case l.device != "meta" && got != want:
		return invalid("shape %v needs %d elements, got %d", l.shape, want, got)
	}
	return nil
}

func isSequence(t reflect.Type) bool { return t.Kind() == reflect.Slice || t.Kind() == reflect.Array }

// leafOf gives what nested slices or arrays hold, as an Element type, and how deep it is. The type
// is nil if they hold anything else.
func leafOf(t reflect.Type) (element reflect.Type, depth int) {
	const maxDimensions = 16 // which also ends the walk of a recursive type
	for ; isSequence(t) && depth < maxDimensions; depth++ {
		t = t.Elem()
	}
	if t == reflect.TypeFor[int]() {
		t = reflect.TypeFor[int64]()
	}
	if dtypes[t] == "" {
		return nil, depth
	}
	return t, depth
}

// localOf reads an Array, a number, or slices of numbers nested to any depth.
func localOf(data any) (local, error) {
	v := reflect.ValueOf(data)
	if v.Kind() == reflect.Pointer {
		v = v.Elem()
	}
	if !v.IsValid() {
		return local{}, invalid("expected a tensor's elements, got nil")
	}
	if array, ok := data.(anyArray); ok {
		return array.local(), nil
	}
	element, depth := leafOf(v.Type())
	if element == nil {
		return local{}, invalid("expected an opd.Array, or a slice of an opd.Element type or of int, got %T", data)
	}
	l := local{dtype: dtypes[element], shape: make([]int, depth)}
	for level, first := 0, v; level < depth && first.Len() > 0; level, first = level+1, first.Index(0) {
		l.shape[level] = first.Len()
	}
	if v.Kind() == reflect.Slice && v.Type().Elem() == element {
		l.data = bytesOf(v)
		return l, nil
	}
	if err := checkRectangular(v, l.shape); err != nil {
		return local{}, err
	}
	count := elementCount(l.shape)
	flat := reflect.MakeSlice(reflect.SliceOf(element), count, count)
	flatten(flat, 0, v)
	l.data = bytesOf(flat)
	return l, nil
}

func checkRectangular(v reflect.Value, shape []int) error {
	if len(shape) > 0 && v.Len() != shape[0] {
		return invalid("the rows differ in length: expected %d, got %d", shape[0], v.Len())
	}
	for i := 0; len(shape) > 1 && i < v.Len(); i++ {
		if err := checkRectangular(v.Index(i), shape[1:]); err != nil {
			return err
		}
	}
	return nil
}

// flatten stores v's elements in flat from an index on, and gives the next index.
func flatten(flat reflect.Value, at int, v reflect.Value) int {
	switch {
	case v.Kind() == reflect.Int:
		flat.Index(at).SetInt(v.Int())
	case !isSequence(v.Type()):
		flat.Index(at).Set(v)
	case v.Type().Elem() == flat.Type().Elem():
		return at + reflect.Copy(flat.Slice(at, flat.Len()), v)
	default:
		for i := range v.Len() {
			at = flatten(flat, at, v.Index(i))
		}
		return at
	}
	return at + 1
}

// sameMemory reports whether two locals are one tensor.
func sameMemory(a, b local) bool {
	return unsafe.SliceData(a.data) == unsafe.SliceData(b.data) && len(a.data) == len(b.data) &&
		a.dtype == b.dtype && slices.Equal(a.shape, b.shape)
}

func convertInts[To, From int | int64](from []From) []To {
	to := make([]To, len(from))
	for i, n := range from {
		to[i] = To(n)
	}
	return to
}
