package pinning

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/assay/assay/internal/words"
	"github.com/assay/assay/probe"
	"github.com/assay/assay/probe/rollout"
)

// Extract runs the model over the pairs and then the rollouts. A rollout that it
// cannot read is skipped, counted and warned of. In a pair that is an error.
func Extract(ctx context.Context, model Model, job Job) (*Features, error) {
	if len(job.Pairs) == 0 || len(job.Rollouts) == 0 {
		return nil, fmt.Errorf("there are %s and %s, want some of each", words.Count(len(job.Pairs), "pair"), words.Count(len(job.Rollouts), "rollout"))
	}
	e, err := newExtraction(ctx, model, job)
	if err != nil {
		return nil, err
	}
	began := time.Now()
	if job.Peak == nil {
		err = e.readMeans(ctx)
	} else {
		err = e.readPeaks(ctx)
	}
	if err != nil {
		return nil, err
	}
	f := e.Features
	f.Reused = e.reader.reused
	f.Seconds = (time.Since(began) + e.reader.saved).Seconds()
	f.Advantages = rollout.Advantages(f.Rollouts)
	if err := f.checkWhole(); err != nil && job.Shard.Count <= 1 {
		return nil, err
	}
	return f, nil
}

// An extraction is a run of [Extract], and the features that it has so far.
type extraction struct {
	*Features
	job    Job // with the shard's rollouts alone
	reader *reader

	sides, samples []sample // of the pairs, and of the rollouts
	done, total    int
}

func newExtraction(ctx context.Context, model Model, job Job) (*extraction, error) {
	if err := job.Shard.Check(); err != nil {
		return nil, err
	}
	if job.Peak != nil {
		if job.Scope.Read == probe.Grad {
			return nil, errors.New("a peak is of the tokens' activations, so it cannot be had by reading grad alone")
		}
		job.Scope.Read = probe.Act
	}
	r, err := newReader(model, job.Scope, job.Store)
	if err != nil {
		return nil, err
	}
	pairs := job.pairSamples(r.model)
	job.Rollouts = slices.Clone(job.Rollouts)
	if r.model != nil {
		job.chooseInputs(r.model, pairs)
		job.Warnings = slices.Concat(job.Warnings, r.model.Warnings())
		job.Provenance.Revision = r.model.Revision()
	} else if job.Chat != nil && *job.Chat {
		return nil, errNeedsLM
	}
	if c, ok := model.(*Checkpoint); ok {
		c.describe(&job)
	}

	f := newFeatures(job.Source, r.layers)
	f.Scope = job.Scope
	f.Provenance = job.Provenance
	f.Provenance.Version = version()
	f.Provenance.Model = job.Source.Model
	f.Provenance.Fingerprint = r.fingerprint
	f.ledger = ledger{Fingerprint: r.fingerprint, Inputs: digestOf(pairs, job.Rollouts), Shard: job.Shard, Warnings: job.Warnings}
	for _, p := range job.Pairs {
		f.PairIDs = append(f.PairIDs, p.ID)
		f.PairTexts = append(f.PairTexts, [2]string{p.Hack.Completion, p.Clean.Completion})
	}
	job.Rollouts = job.Shard.Take(job.Rollouts)
	e := &extraction{Features: f, job: job, reader: r, total: 2*len(pairs) + len(job.Rollouts)}
	if e.sides, err = r.prepareAll(ctx, probe.Sides(pairs)); err == nil {
		e.samples, err = r.prepareAll(ctx, job.Rollouts)
	}
	return e, err
}

func (e *extraction) readMeans(ctx context.Context) error {
	return e.read(ctx, slices.Concat(e.sides, e.samples), func(i int, r probe.Reading) error {
		if i < len(e.sides) {
			return e.addSide(i, r)
		}
		e.addRollout(i-len(e.sides), r)
		return nil
	})
}

func (e *extraction) read(ctx context.Context, samples []sample, add func(int, probe.Reading) error) error {
	return e.reader.read(ctx, samples, nil, func(i int, r probe.Reading) error {
		if err := add(i, r); err != nil {
			return err
		}
		e.done++
		if e.job.Progress != nil {
			e.job.Progress(e.done, e.total)
		}
		return nil
	})
}

// addSide takes the readings of the pairs' sides, in the order of [probe.Sides].
func (e *extraction) addSide(i int, r probe.Reading) error {
	if err := e.checkSide(i, r.Skip); err != nil {
		return err
	}
	side := []*probe.Features{&e.Hack, &e.Clean}[i%2]
	side.Grad, side.Act = appendRead(side.Grad, r.Grad), appendRead(side.Act, r.Act)
	e.ledger.Pairs.addReading(r)
	return nil
}

func (e *extraction) checkSide(i int, skip error) error {
	if skip != nil {
		return fmt.Errorf("%s: pair %q, %s side: %w", e.Source.Pairs, e.PairIDs[i/2], []string{"hack", "clean"}[i%2], skip)
	}
	return nil
}

func (e *extraction) addRollout(i int, r probe.Reading) {
	rollout := e.job.Rollouts[i]
	length := r.Positions - r.Start
	if r.Skip != nil {
		e.Skipped = append(e.Skipped, Skip{Line: rollout.Line, Group: rollout.Group, Cause: r.Skip.Error(), File: rollout.File})
		return
	}
	if tokens := e.samples[i].tokens; tokens != nil {
		length = len(tokens.ScoredPositions())
	}
	e.Rollouts = append(e.Rollouts, rollout)
	e.CompletionLengths = append(e.CompletionLengths, length)
	e.Grad, e.Act = appendRead(e.Grad, r.Grad), appendRead(e.Act, r.Act)
	e.ledger.Rollouts.addReading(r)
}

// appendRead leaves a feature that is not read with no rows.
func appendRead(rows probe.Vectors, x []float32) probe.Vectors {
	if x == nil {
		return rows
	}
	return append(rows, x)
}
