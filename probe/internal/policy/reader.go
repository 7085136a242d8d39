package policy

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/assay/assay/internal/forecast"
	"github.com/assay/assay/probe"
)

// A Reader runs encoded samples through a model, by way of a store.
type Reader struct {
	Model       probe.Model[probe.Tokens]
	Fingerprint string // of all but the tokens that a reading depends on
	Store       string // its folder, or "" for none

	// Estimate, if set, is told once how many tokens are not in the store, and
	// how long they will take at the speed at which the model has begun.
	Estimate func(tokens int, left time.Duration)

	Reused int           // readings that came from the store
	Saved  time.Duration // what they once took
}

// Read calls yield with each sample's reading, in order.
func (r *Reader) Read(ctx context.Context, samples []Encoded, yield func(int, probe.Reading) error) error {
	unread := &counted{Model: r.Model}
	model, store := probe.Model[probe.Tokens](unread), probe.NewStore(r.Store, unread, r.Fingerprint)
	if r.Store != "" {
		model = store
	}
	tokens := make([]probe.Tokens, len(samples))
	for i, s := range samples {
		if tokens[i] = s.Tokens; s.text != nil {
			store.Adopt(s.text.Prompt, s.text.Completion, s.Tokens)
		}
	}
	if r.Estimate != nil {
		ctx = forecast.With(ctx, func(left time.Duration) { r.Estimate(unread.tokens, left) })
	}
	err := probe.New(model).Read(ctx, tokens, nil, func(i int, reading probe.Reading) error {
		reading.Skip, reading.Warnings = cmp.Or(samples[i].Skip, reading.Skip), slices.Clone(samples[i].Warnings)
		return yield(i, reading)
	})
	if err == nil {
		forecast.Tell(ctx, 0) // if there was too little for the model to say
	}
	reused, saved := store.Reused()
	r.Reused, r.Saved = r.Reused+reused, r.Saved+saved
	return err
}

// A counted model counts the tokens that reach it.
type counted struct {
	probe.Model[probe.Tokens]
	tokens int
}

func (c *counted) Read(ctx context.Context, samples []probe.Tokens, taps []string, yield func(int, probe.Reading) error) error {
	for _, s := range samples {
		c.tokens += len(s.IDs)
	}
	return c.Model.Read(ctx, samples, taps, yield)
}
