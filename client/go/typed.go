package opd

import (
	"context"
	"errors"
	"reflect"
	"slices"
)

var (
	anyType          = reflect.TypeFor[any]()
	contextType      = reflect.TypeFor[context.Context]()
	errorType        = reflect.TypeFor[error]()
	tensorType       = reflect.TypeFor[*Tensor]()
	arrayPointerType = reflect.TypeFor[arrayPointer]()
	boxedKernelType  = reflect.TypeFor[BoxedKernel]()
)

// A typedKernel is a function whose parameters and results follow a schema.
type typedKernel struct {
	function     reflect.Value
	schema       *schema
	parameters   []reflect.Type // without the context
	takesContext bool
	givesError   bool
}

// box refuses a function that doesn't fit the schema.
func box(function any, s *schema) (BoxedKernel, error) {
	v := reflect.ValueOf(function)
	if v.Kind() != reflect.Func || v.IsNil() || v.Type().IsVariadic() {
		return nil, invalid("expected a function that is not nil or variadic, got %T", function)
	}
	if v.CanConvert(boxedKernelType) {
		return v.Convert(boxedKernelType).Interface().(BoxedKernel), nil
	}
	k := &typedKernel{function: v, schema: s, parameters: slices.Collect(v.Type().Ins())}
	results := slices.Collect(v.Type().Outs())
	if k.takesContext = len(k.parameters) > 0 && k.parameters[0] == contextType; k.takesContext {
		k.parameters = k.parameters[1:]
	}
	if k.givesError = len(results) > 0 && results[len(results)-1] == errorType; k.givesError {
		results = results[:len(results)-1]
	}
	if err := checkSignature(s, k.parameters, results); err != nil {
		return nil, err
	}
	return k.run, nil
}

func checkSignature(s *schema, parameters, results []reflect.Type) error {
	for i, arg := range s.args {
		if i == len(parameters) {
			return invalid("argument '%s': schema says %s, kernel has no parameter for it", arg.name, arg.kind)
		}
		if !fits(parameters[i], arg.kind) {
			return invalid("argument '%s': schema says %s, kernel takes %s", arg.name, arg.kind, parameters[i])
		}
	}
	if len(parameters) > len(s.args) {
		return invalid("schema has %d arguments, kernel takes %d", len(s.args), len(parameters))
	}
	if len(results) != len(s.returns) {
		return invalid("schema has %d returns, kernel gives %d", len(s.returns), len(results))
	}
	for i, result := range s.returns {
		if !fits(results[i], result.kind) {
			return invalid("result %d: schema says %s, kernel gives %s", i, result.kind, results[i])
		}
	}
	return nil
}

func isArray(t reflect.Type) bool { return reflect.PointerTo(t).Implements(arrayPointerType) }

func fits(t reflect.Type, k kind) bool {
	if t == anyType {
		return true
	}
	if inner, ok := k.optional(); ok {
		return t == tensorType && inner == "Tensor" || t.Kind() == reflect.Pointer && fits(t.Elem(), inner)
	}
	if element, ok := k.list(); ok {
		return t.Kind() == reflect.Slice && fits(t.Elem(), element)
	}
	switch k {
	case "Tensor":
		return t == tensorType || isArray(t)
	case "int", "SymInt":
		return t.Kind() == reflect.Int || t.Kind() == reflect.Int64
	case "float", "SymFloat", "Scalar":
		return t.Kind() == reflect.Float64
	case "bool", "SymBool":
		return t.Kind() == reflect.Bool
	case "str", "ScalarType", "Device", "Layout", "MemoryFormat":
		return t.Kind() == reflect.String
	}
	return false
}

func (k *typedKernel) run(ctx context.Context, f *Frame) ([]any, error) {
	u := unboxer{ctx: ctx, frame: f}
	var in []reflect.Value
	if k.takesContext {
		in = append(in, reflect.ValueOf(ctx))
	}
	for i, arg := range k.schema.args {
		value := reflect.New(k.parameters[i]).Elem()
		written := arg.written || slices.Contains(f.alsoWritten, int64(i))
		if err := u.unbox(value, f.Args[i], written); err != nil {
			return nil, within(err, "%s: argument '%s'", f.Op, arg.name)
		}
		in = append(in, value)
	}

	out := k.function.Call(in)
	var err error
	if k.givesError {
		err, _ = out[len(out)-1].Interface().(error)
		out = out[:len(out)-1]
	}
	if err != nil && !errors.Is(err, ErrRedispatch) {
		return nil, err
	}
	if err := f.mirrors.each(ctx, (*mirror).push); err != nil {
		return nil, err
	}
	results := make([]any, len(out))
	for i, value := range out {
		results[i] = f.mirrors.sourceOf(value.Interface())
	}
	return results, err
}

// An unboxer makes the parameters for one run of a typed kernel.
type unboxer struct {
	ctx   context.Context
	frame *Frame
}

// unbox sets a zero value, whose type fits the schema.
func (u *unboxer) unbox(to reflect.Value, from any, written bool) error {
	switch t := to.Type(); {
	case from == nil:
	case t == anyType:
		to.Set(reflect.ValueOf(from))
	case t == tensorType:
		to.Set(reflect.ValueOf(u.tensor(from)))
	case isArray(t):
		return u.loadArray(to, u.tensor(from), written)
	case t.Kind() == reflect.Pointer:
		to.Set(reflect.New(t.Elem()))
		return u.unbox(to.Elem(), from, written)
	case t.Kind() == reflect.Slice:
		items := from.([]any)
		to.Set(reflect.MakeSlice(t, len(items), len(items)))
		for i, item := range items {
			if err := u.unbox(to.Index(i), item, written); err != nil {
				return err
			}
		}
	case t.Kind() == reflect.Float64:
		to.SetFloat(floatOf(from))
	default:
		to.Set(reflect.ValueOf(from).Convert(t))
	}
	return nil
}

// tensor also takes the bare number that a caller may give for one.
func (u *unboxer) tensor(boxed any) *Tensor {
	if t, ok := boxed.(*Tensor); ok {
		return t
	}
	t := &Tensor{client: u.frame.client, frame: u.frame, number: boxed, dtype: dtypes[reflect.TypeOf(boxed)], device: "cpu"}
	t.shape.Store(&[]int{})
	return t
}

func (u *unboxer) loadArray(to reflect.Value, t *Tensor, written bool) error {
	if err := to.Addr().Interface().(arrayPointer).load(u.ctx, t); err != nil {
		return err
	}
	if written && t.number == nil {
		u.frame.mirrors.add(to.Interface().(anyArray).local(), t)
	}
	return nil
}
