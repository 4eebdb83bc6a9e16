package opd

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"
)

const (
	printedInFull = 1000 // elements
	printedAtEnds = 3    // of a larger tensor
	printTimeout  = 2 * time.Second
)

// String reads the tensor from the daemon, as in "tensor([[1, 2], [3, 4]], dtype=float32)". Of a
// large one it reads only the first and last elements. If it can't read them it says why.
func (t *Tensor) String() string {
	if t == nil || t.client == nil {
		return "<nil>"
	}
	if t.number != nil {
		return fmt.Sprint(t.number)
	}
	elements, whole := t.formatElements()
	text := "tensor(" + elements
	if !whole {
		text += ", shape=" + strings.ReplaceAll(fmt.Sprint(t.Shape()), " ", ", ")
	}
	text += ", dtype=" + t.dtype
	if t.device != "cpu" {
		text += ", device=" + t.device
	}
	if t.Batched() {
		text += ", batched"
	}
	return text + ")"
}

// formatElements also reports whether its text shows the shape.
func (t *Tensor) formatElements() (text string, whole bool) {
	count := t.Len()
	switch {
	case t.device == "meta" || t.Batched():
		return "...", false
	case count == 0:
		return "[]", false
	}
	ctx, cancel := context.WithTimeout(context.Background(), printTimeout)
	defer cancel()
	if count <= printedInFull {
		all, err := t.formatRange(ctx, 0, count)
		if err != nil {
			return unreadable(err), false
		}
		return nest(all, t.Shape()), true
	}
	head, err := t.formatRange(ctx, 0, printedAtEnds)
	if err != nil {
		return unreadable(err), false
	}
	tail, err := t.formatRange(ctx, count-printedAtEnds, printedAtEnds)
	if err != nil {
		return unreadable(err), false
	}
	return bracket(slices.Concat(head, []string{"..."}, tail)), false
}

func (t *Tensor) formatRange(ctx context.Context, start, count int) ([]string, error) {
	if err := t.usable(); err != nil {
		return nil, err
	}
	elements := reflect.MakeSlice(reflect.SliceOf(elementTypes[t.dtype]), count, count)
	if err := t.download(ctx, start, bytesOf(elements)); err != nil {
		return nil, err
	}
	texts := make([]string, count)
	for i := range texts {
		texts[i] = fmt.Sprint(elements.Index(i))
	}
	return texts, nil
}

func unreadable(err error) string { return "<" + asError(err).Message + ">" }

func bracket(items []string) string { return "[" + strings.Join(items, ", ") + "]" }

func nest(elements []string, shape []int) string {
	if len(shape) == 0 {
		return elements[0]
	}
	var rows []string
	for row := range slices.Chunk(elements, len(elements)/shape[0]) {
		rows = append(rows, nest(row, shape[1:]))
	}
	return bracket(rows)
}
