package opd

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"strings"
	"time"

	"opd.example/opd/opdv1"
)

// A CallOption goes among a call's arguments, in any place.
type CallOption func(*call)

// Kw gives a keyword argument.
func Kw(name string, value any) CallOption {
	return func(c *call) { c.kwargs = append(c.kwargs, keyword{name, value}) }
}

// Stream makes the call wait for those sent earlier in the same stream, cancelled ones included. By
// default no call waits for another, except that those made from one run of a kernel take turns.
func Stream(stream uint32) CallOption { return func(c *call) { c.stream = new(int64(stream)) } }

// Timeout is short for giving the call a context with that timeout.
func Timeout(timeout time.Duration) CallOption { return func(c *call) { c.timeout = &timeout } }

// Keys makes [Frame.Redispatch] dispatch at exactly these keys.
func Keys(keys ...string) CallOption { return func(c *call) { c.keys = &opdv1.KeyList{Keys: keys} } }

// A call is an operator's name, arguments and options.
type call struct {
	scope
	op         string
	redispatch bool
	explain    bool
	args       []any
	kwargs     []keyword
	misused    bool // by an option that a context can't carry
	keys       *opdv1.KeyList
	stream     *int64
	timeout    *time.Duration
}

type keyword struct {
	name  string
	value any
}

func newCall(ctx context.Context, op string, args []any) *call {
	c := &call{op: op, args: make([]any, 0, len(args))}
	for _, option := range optionsOf(ctx) {
		if option != nil {
			option(c)
		}
	}
	c.misused = c.kwargs != nil || c.keys != nil || c.stream != nil || c.timeout != nil
	for _, arg := range args {
		if option, ok := arg.(CallOption); !ok {
			c.args = append(c.args, arg)
		} else if option != nil {
			option(c)
		}
	}
	return c
}

// Call runs an operator that returns one tensor, which stays in the daemon. For one that returns
// nothing or None, it gives nil.
//
// The name is such as "aten::add.Tensor", where "aten::" and the overload may be left out. An
// argument is a *[Tensor], an [Array], a bool, number or string, nil for None, a slice, or a
// [CallOption]. A slice of numbers serves as a list, or as a tensor of its type.
func (c *Client) Call(ctx context.Context, op string, args ...any) (*Tensor, error) {
	results, err := c.CallAll(ctx, op, args...)
	if err != nil || len(results) == 0 {
		return nil, err
	}
	t, ok := results[0].(*Tensor)
	if len(results) > 1 || !ok && results[0] != nil {
		eachTensor(results, (*Tensor).Free)
		return nil, invalid("%s ran, but its result is not one tensor; use CallAll", op)
	}
	return t, nil
}

// CallAll is [Client.Call] for any operator. It gives a value for each of the schema's returns: nil,
// a bool, int64, float64, string or *[Tensor], or a []any of those.
func (c *Client) CallAll(ctx context.Context, op string, args ...any) ([]any, error) {
	call := newCall(ctx, op, args)
	call.untie()
	return c.run(ctx, call)
}

// untie names an overload for the everyday calls that fit two, which the daemon would refuse.
func (c *call) untie() {
	isUnbiased := func(k keyword) bool { return k.name == "unbiased" }
	switch name := strings.TrimPrefix(c.op, "aten::"); {
	case name == "arange" && len(c.args) == 2:
		c.op = "aten::arange.start_step"
	case name == "to" && len(c.args) == 1:
		c.op = "aten::to.dtype_layout"
	case name == "var" && len(c.args) <= 2 && !slices.ContainsFunc(c.kwargs, isUnbiased):
		c.op = "aten::var.correction"
	}
}

// ask sends a call, and gives the answer as it comes.
func (c *Client) ask(ctx context.Context, call *call) (*response, error) {
	if call.timeout != nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, *call.timeout)
		defer cancel()
	}
	encoder := c.newEncoder(ctx)
	defer encoder.finish()
	e := exchange{stream: call.stream}
	if err := c.prepare(ctx, call, encoder, &e.request); err != nil {
		return nil, within(err, "%s", call.op)
	}
	c.frameOf(ctx).mayHaveWritten()
	for _, t := range encoder.named {
		t.frame.mayHaveWritten()
	}
	return c.do(ctx, &e)
}

func (c *Client) run(ctx context.Context, call *call) ([]any, error) {
	r, err := c.ask(ctx, call)
	if err != nil {
		return nil, err
	}
	answer := r.GetCall()
	if call.redispatch {
		answer = r.GetRedispatch()
	}
	results := decode(answer.GetResults(), c.own)
	if err := followResizes(ctx, call, results); err != nil {
		eachTensor(results, (*Tensor).Free)
		return nil, err
	}
	return results, nil
}

func (c *Client) prepare(ctx context.Context, call *call, e *encoder, request *opdv1.SessionRequest) error {
	f := c.frameOf(ctx)
	passesOn := f != nil && f.Op == call.op && len(call.args) > 0
	key := ""
	if passesOn && call.redispatch {
		key = f.Key
	}
	candidates, err := c.overloadsIfNeeded(ctx, call, key, passesOn)
	if err != nil {
		return err
	}
	if passesOn && candidates != nil {
		call.nameKeywordOnly(candidates[0])
	}
	args, kwargs, err := call.encodeArguments(e, candidates)
	if err != nil {
		return err
	}
	keep := &opdv1.Keep{All: true}
	switch {
	case call.misused:
		return invalid("With takes only Include, Exclude, NoDefaults, Modes and Autocast")
	case !call.redispatch && call.keys != nil:
		return invalid("the option Keys is for Redispatch; a call takes Include and Exclude")
	case call.explain:
		request.Body = &opdv1.SessionRequest_Explain{Explain: &opdv1.ExplainRequest{
			Op: call.op, Args: args, Kwargs: kwargs,
			Include: call.include, Exclude: call.exclude, Defaults: call.defaults,
			Modes: call.modes, Levels: call.levelsOf(c), Autocast: call.autocast,
		}}
	case !call.redispatch:
		request.Body = &opdv1.SessionRequest_Call{Call: &opdv1.CallRequest{
			Op: call.op, Args: args, Kwargs: kwargs, Keep: keep,
			Include: call.include, Exclude: call.exclude, Defaults: call.defaults,
			Modes: call.modes, Levels: call.levelsOf(c), Autocast: call.autocast,
		}}
	case !call.isEmpty():
		return invalid("a redispatch doesn't read the local key sets or enter layers; it takes the option Keys")
	default:
		redispatch := &opdv1.RedispatchRequest{Kwargs: kwargs, Keep: keep, Keys: call.keys}
		if len(args) > 0 {
			redispatch.Args = &opdv1.ValueList{Values: args}
		}
		request.Body = &opdv1.SessionRequest_Redispatch{Redispatch: redispatch}
	}
	return nil
}

// overloadsIfNeeded gives the schemas that the call may mean, if the arguments can't be sent without
// them. A kernel may be passing on keyword-only arguments by position, and a slice of numbers may be
// meant as a list or as a tensor.
func (c *Client) overloadsIfNeeded(ctx context.Context, call *call, key string, passesOn bool) (overloads, error) {
	if !passesOn && !slices.ContainsFunc(call.args, mayBeTensorOrList) &&
		!slices.ContainsFunc(call.kwargs, func(k keyword) bool { return mayBeTensorOrList(k.value) }) {
		return nil, nil
	}
	if !passesOn && isAten(call.op) {
		return c.atenOverloadsOf(ctx, call.op)
	}
	s, err := c.schemaAt(ctx, call.op, key)
	if errors.Is(err, ErrNotFound) {
		return nil, nil // the call will choose an overload, or say that there is none
	}
	return overloads{s}, err
}

// mayBeTensorOrList is true of an empty slice too, since as a list it would lose its dtype.
func mayBeTensorOrList(value any) bool {
	v := reflect.Indirect(reflect.ValueOf(value))
	return v.IsValid() && isTensor(v, "Tensor") && (v.Len() == 0 || isTensor(v, ""))
}

// nameKeywordOnly lets a kernel pass on [Frame.Args], in which all arguments are positional.
func (c *call) nameKeywordOnly(s *schema) {
	for last := len(c.args) - 1; s.argumentAt(last).keywordOnly; last-- {
		c.kwargs = append(c.kwargs, keyword{s.args[last].name, c.args[last]})
		c.args = c.args[:last]
	}
}

func (c *call) encodeArguments(e *encoder, candidates overloads) (args []*opdv1.Value, kwargs map[string]*opdv1.Value, err error) {
	args = make([]*opdv1.Value, len(c.args))
	for i, arg := range c.args {
		want := candidates.kindOfSlice(func(s *schema) parameter { return s.argumentAt(i) })
		if args[i], err = e.encode(arg, want, 0); err != nil {
			return nil, nil, within(err, "argument %d", i)
		}
	}
	if len(c.kwargs) > 0 {
		kwargs = map[string]*opdv1.Value{}
	}
	for _, k := range c.kwargs {
		if kwargs[k.name] != nil {
			return nil, nil, invalid("argument '%s' is given twice", k.name)
		}
		want := candidates.kindOfSlice(func(s *schema) parameter { return s.argumentNamed(k.name) })
		if kwargs[k.name], err = e.encode(k.value, want, 0); err != nil {
			return nil, nil, within(err, "argument '%s'", k.name)
		}
	}
	return args, kwargs, nil
}

// followResizes updates the `out` arguments, which are keyword-only, and that of resize_. One that
// was resized is also a result, so none can have changed if it has the shape of every result.
func followResizes(ctx context.Context, call *call, results []any) (err error) {
	resizable := call.kwargs
	if strings.Contains(call.op, "resize_") && len(call.args) > 0 {
		resizable = append([]keyword{{value: call.args[0]}}, resizable...)
	}
	for _, k := range resizable {
		eachTensor(k.value, func(out *Tensor) {
			unchanged := true
			eachTensor(results, func(result *Tensor) {
				unchanged = unchanged && slices.Equal(*result.shape.Load(), *out.shape.Load())
			})
			if !unchanged && out.number == nil && err == nil {
				err = out.refresh(ctx)
			}
		})
	}
	return err
}
