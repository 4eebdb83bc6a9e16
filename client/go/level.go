package opd

import (
	"context"

	"opd.example/opd/opdv1"
)

// A level is a vmap that has begun.
type level struct {
	*Registration
	samples int64 // that one of its tensors may stand for, those of the outer levels included
}

func (c *Client) beginLevel(ctx context.Context, terms *opdv1.CreateLevelRequest) (*level, error) {
	var e exchange
	e.request.Body = &opdv1.SessionRequest_CreateLevel{CreateLevel: terms}
	r, err := c.hold(ctx, &e, place{})
	if err != nil {
		return nil, err
	}
	l := &level{r, min(terms.GetSize(), collectAfter)}
	if outer := newCall(ctx, "", nil).levels; len(outer) > 0 {
		l.samples = min(l.samples*outer[len(outer)-1].samples, collectAfter)
	}
	c.levels.Store(l.id, l)
	return l, nil
}

func (l *level) end(ctx context.Context) {
	l.client.levels.Delete(l.id)
	l.abandon(ctx)
}

// samplesOf gives how many times larger than its shape a tensor may be. See Note [The collector
// can't see the daemon].
func (c *Client) samplesOf(t *Tensor) int64 {
	if t.level != 0 {
		if l, ok := c.levels.Load(t.level); ok {
			return l.(*level).samples
		}
	}
	return 1
}
