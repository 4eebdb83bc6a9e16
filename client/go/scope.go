package opd

import (
	"context"
	"slices"
)

// A scope is the layers that a call asks for. The daemon puts them on top of those that the call
// inherits, so a kernel's context starts with none.
type scope struct {
	include, exclude []string
	defaults         *bool
	modes            []string
	autocast         string
	levels           []*level
}

// Include adds dispatch keys to the local include set of the call and of all nested in it.
func Include(keys ...string) CallOption {
	return func(c *call) { c.include, c.exclude = move(keys, c.include, c.exclude) }
}

// Exclude adds dispatch keys to the local exclude set of the call and of all nested in it. Of this
// and [Include], the later one counts for a key.
func Exclude(keys ...string) CallOption {
	return func(c *call) { c.exclude, c.include = move(keys, c.exclude, c.include) }
}

// move gives new slices, since a context's are shared by all of its calls.
func move(keys, to, from []string) ([]string, []string) {
	isMoved := func(key string) bool { return slices.Contains(keys, key) }
	return slices.Concat(to, keys), slices.DeleteFunc(slices.Clone(from), isMoved)
}

// NoDefaults starts the call from empty local sets.
func NoDefaults() CallOption { return func(c *call) { c.defaults = new(false) } }

// Modes pushes modes, oldest first, for the call and all nested in it. They may be any client's.
func Modes(names ...string) CallOption {
	return func(c *call) { c.modes = slices.Concat(c.modes, names) }
}

// Autocast turns autocast on, to "bfloat16" or "float16", for the call and all nested in it.
// Exclude("AutocastCPU") turns it off again.
func Autocast(dtype string) CallOption {
	return func(c *call) {
		c.autocast = dtype
		_, c.exclude = move([]string{"AutocastCPU"}, nil, c.exclude)
	}
}

type scopeKey struct{}

// With gives a context whose calls all start with these options, after those that ctx has. It takes
// [Include], [Exclude], [NoDefaults], [Modes] and [Autocast]; with any other, those calls fail.
func With(ctx context.Context, options ...CallOption) context.Context {
	return context.WithValue(ctx, scopeKey{}, slices.Concat(optionsOf(ctx), options))
}

func optionsOf(ctx context.Context) []CallOption {
	options, _ := ctx.Value(scopeKey{}).([]CallOption)
	return options
}

func (s *scope) isEmpty() bool {
	return len(s.include)+len(s.exclude)+len(s.modes)+len(s.levels) == 0 && s.defaults == nil && s.autocast == ""
}

// levelsOf leaves out the levels of other clients, which are private to them.
func (s *scope) levelsOf(c *Client) (ids []int64) {
	for _, l := range s.levels {
		if l.client == c {
			ids = append(ids, l.id)
		}
	}
	return ids
}
