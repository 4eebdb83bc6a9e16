package opd

import (
	"context"
	"regexp"
	"slices"
	"strings"
)

// A schema is what this package needs of an operator's schema.
type schema struct {
	name          string
	args, returns []parameter
}

type parameter struct {
	name        string
	kind        kind
	written     bool
	keywordOnly bool
}

// A kind is a type without its alias annotations, as in "Tensor?[]". It is empty if unknown.
type kind string

func (k kind) optional() (kind, bool) {
	inner, ok := strings.CutSuffix(string(k), "?")
	return kind(inner), ok
}

func (k kind) list() (element kind, ok bool) {
	if !strings.HasSuffix(string(k), "]") {
		return "", false
	}
	return k[:strings.LastIndexByte(string(k), '[')], true
}

const ruleKey = "BatchRule"

// schemaAt gives the schema of a kernel at a key, or with no key the operator's. It keeps only the
// daemon's own schemas: any other operator can be defined anew.
func (c *Client) schemaAt(ctx context.Context, op, key string) (*schema, error) {
	if key != ruleKey {
		key = ""
	}
	name := [2]string{op, key}
	if known, ok := c.atenSchemas.Load(name); ok {
		return known.(*schema), nil
	}
	text, err := c.schemaText(ctx, op, key)
	if err != nil {
		return nil, err
	}
	s := parseSchema(text)
	if isAten(op) {
		c.atenSchemas.Store(name, s)
	}
	return s, nil
}

// overloads are the schemas among which the daemon will choose.
type overloads []*schema

func (c *Client) atenOverloadsOf(ctx context.Context, op string) (found overloads, err error) {
	if known, ok := c.atenOverloads.Load(op); ok {
		return known.(overloads), nil
	}
	names, err := c.Ops(ctx)
	if err != nil {
		return nil, err
	}
	full := "aten::" + strings.TrimPrefix(op, "aten::")
	for _, name := range names {
		if name != full && name+".default" != full && !strings.HasPrefix(name, full+".") {
			continue
		}
		s, err := c.schemaAt(ctx, name, "")
		if err != nil {
			return nil, err
		}
		found = append(found, s)
	}
	if found != nil {
		c.atenOverloads.Store(op, found)
	}
	return found, nil
}

// kindOfSlice gives the kind of a parameter, if all overloads that could take a slice there agree.
func (o overloads) kindOfSlice(parameterOf func(*schema) parameter) (agreed kind) {
	for _, s := range o {
		k, _ := parameterOf(s).kind.optional()
		if _, isList := k.list(); !isList && k != "Tensor" {
			continue
		}
		if agreed != "" && agreed != k {
			return ""
		}
		agreed = k
	}
	return agreed
}

func isAten(op string) bool { return strings.HasPrefix(op, "aten::") || !strings.Contains(op, "::") }

// parseSchema reads the text that the daemon prints.
func parseSchema(text string) *schema {
	name, rest, _ := strings.Cut(text, "(")
	args, returns := cutOutside(rest, ')')
	returns = strings.TrimPrefix(returns, " -> ")
	if inner, ok := strings.CutPrefix(returns, "("); ok {
		returns, _ = cutOutside(inner, ')')
	}
	return &schema{name, parseParameters(args), parseParameters(returns)}
}

var aliasAnnotation = regexp.MustCompile(`\((?:[^(),]*[!>|*][^(),]*|[a-z_]\w*)\)`)

func parseParameters(list string) (parameters []parameter) {
	keywordOnly := false
	for list != "" {
		var item string
		item, list = cutOutside(strings.TrimPrefix(list, " "), ',')
		if item == "*" || item == "..." {
			keywordOnly = true
			continue
		}
		annotated, rest := cutOutside(item, ' ')
		name, _, _ := strings.Cut(rest, "=")
		plain := kind(aliasAnnotation.ReplaceAllString(annotated, ""))
		parameters = append(parameters, parameter{name, plain, strings.Contains(annotated, "!"), keywordOnly})
	}
	return parameters
}

// cutOutside cuts text at the first separator that is in no brackets or string.
func cutOutside(text string, separator byte) (before, after string) {
	depth, quoted := 0, false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case quoted && c == '\\':
			i++
		case c == '"':
			quoted = !quoted
		case quoted:
		case c == separator && depth == 0:
			return text[:i], text[i+1:]
		case c == '(' || c == '[':
			depth++
		case c == ')' || c == ']':
			depth--
		}
	}
	return text, ""
}

// The rest give an empty parameter if there is no such one, or no schema.

func (s *schema) argumentAt(i int) parameter {
	if s == nil || i < 0 || i >= len(s.args) {
		return parameter{}
	}
	return s.args[i]
}

func (s *schema) argumentNamed(name string) parameter {
	if s == nil {
		return parameter{}
	}
	return s.argumentAt(slices.IndexFunc(s.args, func(p parameter) bool { return p.name == name }))
}

func (s *schema) returnAt(i int) parameter {
	if s == nil || i >= len(s.returns) {
		return parameter{}
	}
	return s.returns[i]
}
