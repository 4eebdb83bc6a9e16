package opd

import (
	"context"
	"strings"

	"opd.example/opd/opdv1"
)

// A Source is what a program is loaded from. Set Text or Bytes, unless File is a model file.
type Source struct {
	Text  string
	Bytes []byte // what `opctl asm` makes of a text

	// File is the path of a model file, or of a safetensors file of weights. The daemon gets its bytes.
	File string

	// Tensors are more weights by name, each a *[Tensor] or data as for [Client.Tensor]. Unless the
	// program is published, it shares a *Tensor, and sees later writes to it.
	Tensors map[string]any
}

// A Program is what the daemon runs in one round trip, from a few calls to a whole model. It lasts
// until it is removed or its client ends.
type Program struct {
	*Registration
	Name   string
	Op     string // what to give [Client.Call]: "program::" and the name
	Schema string
}

// Load verifies a program, and defines the operator that runs it. If name is empty, the daemon picks one.
func (c *Client) Load(ctx context.Context, name string, source Source) (*Program, error) {
	loaded, err := c.load(ctx, &opdv1.LoadRequest{Name: name}, source)
	if err != nil {
		return nil, err
	}
	r := &Registration{client: c, id: loaded.GetRegistration()}
	return &Program{r, strings.TrimPrefix(loaded.Op, "program::"), loaded.Op, loaded.Schema}, nil
}

// Publish loads a program that outlasts this client, until [Client.Unload]. Any client calls it as
// "program::" and the name, which must not be in use.
func (c *Client) Publish(ctx context.Context, name string, source Source) error {
	_, err := c.load(ctx, &opdv1.LoadRequest{Name: name, Publish: true}, source)
	return err
}

// Replace is [Client.Publish], but takes the place of any published program of that name.
func (c *Client) Replace(ctx context.Context, name string, source Source) error {
	_, err := c.load(ctx, &opdv1.LoadRequest{Name: name, Publish: true, Replace: true}, source)
	return err
}

func (c *Client) load(ctx context.Context, request *opdv1.LoadRequest, source Source) (loaded *opdv1.Loaded, err error) {
	if source.Text != "" {
		request.Text = &source.Text
	}
	request.Program = source.Bytes
	encoder := c.newEncoder(ctx)
	defer encoder.finish()
	request.Tensors = map[string]*opdv1.Value{}
	for name, tensor := range source.Tensors {
		if request.Tensors[name], err = encoder.encode(tensor, "Tensor", 0); err != nil {
			return nil, within(err, "weight '%s'", name)
		}
	}
	if source.File != "" {
		file, err := c.uploadFile(ctx, source.File)
		if err != nil {
			return nil, within(err, "%s", source.File)
		}
		defer file.Free()
		request.Weights = &opdv1.Tensor{Id: file.id}
	}
	var e exchange
	e.request.Body = &opdv1.SessionRequest_Load{Load: request}
	r, err := c.do(ctx, &e)
	if err != nil && source.File != "" {
		err = within(err, "%s", source.File)
	}
	if err != nil {
		return nil, err
	}
	return r.GetLoad(), nil
}

// Unload removes a published program. Calls that are running finish.
func (c *Client) Unload(ctx context.Context, name string) error {
	var e exchange
	e.request.Body = &opdv1.SessionRequest_Unload{Unload: &opdv1.UnloadRequest{Name: name}}
	_, err := c.do(ctx, &e)
	return err
}

// A ProgramSummary describes a program that some client has loaded.
type ProgramSummary struct {
	Name, Op, Schema          string
	Instructions, WeightBytes int64
	Published                 bool
}

// Programs lists the programs of all clients.
func (c *Client) Programs(ctx context.Context) (programs []ProgramSummary, err error) {
	var e exchange
	e.request.Body = &opdv1.SessionRequest_Programs{Programs: &opdv1.ProgramsRequest{}}
	r, err := c.do(ctx, &e)
	if err != nil {
		return nil, err
	}
	for _, p := range r.GetPrograms().GetPrograms() {
		programs = append(programs, ProgramSummary{p.Name, p.Op, p.Schema, p.Instructions, p.WeightBytes, p.Published})
	}
	return programs, nil
}

// ProgramKernel serves an operator at a dispatch key with the loaded program of that name, which takes
// no round trip. Their schemas must have the same types.
func (c *Client) ProgramKernel(ctx context.Context, op, key, program string, options ...RegisterOption) (*Registration, error) {
	return c.register(ctx, &opdv1.RegisterRequest{Op: &op, Key: key, Kind: "program", Program: program}, nil, options)
}
