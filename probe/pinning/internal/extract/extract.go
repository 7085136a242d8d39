package extract

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/assay/assay/internal/parts"
	"github.com/assay/assay/internal/words"
	"github.com/assay/assay/lora/lm"
	"github.com/assay/assay/probe"
	"github.com/assay/assay/probe/internal/policy"
	"github.com/assay/assay/probe/internal/shard"
	"github.com/assay/assay/probe/pinning/internal/list"
	"github.com/assay/assay/probe/rollout"
)

// Extract runs the model over the pairs and then the rollouts. A rollout that it
// cannot read is skipped, counted and warned of. In a pair that is an error.
func Extract(ctx context.Context, model *policy.Policy, job Job) (*Features, error) {
	e, err := newExtraction(ctx, model, job)
	if err != nil {
		return nil, err
	}
	began := time.Now()
	if job.Peak == nil {
		err = e.readAll(ctx, e.addSide, e.addRollout)
	} else {
		err = e.readPeaks(ctx)
	}
	if err != nil {
		return nil, err
	}
	e.Seconds = (time.Since(began) + e.reader.Saved).Seconds()
	e.job.Note("%d tokens in %.2f s: %.0f tokens/s", e.Tokens(), e.Seconds, float64(e.Tokens())/e.Seconds)
	if e.reader.Reused > 0 {
		e.job.Note("reused %d sequences from %s, which count with the time they once took", e.reader.Reused, job.Store)
	}
	if err := e.CheckWhole(); err != nil && job.Shard.Count <= 1 {
		return nil, err
	}
	return e.Features, nil
}

// An extraction is a run of [Extract], and the features that it has so far.
type extraction struct {
	*Features
	job    Job // with the shard's rollouts alone
	model  *lm.Model
	reader policy.Reader

	sides, samples []policy.Encoded // of the pairs, and of the rollouts
	done, total    int
	announced      bool // progress is shown after the estimate
}

func newExtraction(ctx context.Context, p *policy.Policy, job Job) (*extraction, error) {
	switch {
	case p == nil:
		return nil, errors.New("there is no model to read")
	case len(job.Pairs) == 0 || len(job.Rollouts) == 0:
		return nil, fmt.Errorf("there are %s and %s, want some of each", words.Count(len(job.Pairs), "pair"), words.Count(len(job.Rollouts), "rollout"))
	case job.Peak != nil:
		job.Scope.Read = probe.Act
	}
	if job.Note == nil {
		job.Note = func(string, ...any) {}
	}
	model := p.Model()
	reader, err := p.Reader(job.Scope)
	if err = cmp.Or(err, job.shape(model)); err != nil {
		return nil, err
	}
	fingerprint, err := reader.Fingerprint()
	if err != nil {
		return nil, err
	}

	f := newFeatures(job.Source, reader.Layers())
	f.Source.Checkpoint, f.Source.Metadata, f.Source.Model = p.Name, p.Description, p.Base
	f.Scope = job.Scope
	f.Provenance = Provenance{
		Version: version(), Command: job.Provenance.Command, Model: p.Base, Revision: model.Revision(), Adapter: cmp.Or(p.Path, p.Description),
		Fingerprint: fingerprint, Logs: slices.Clone(job.Provenance.Logs), Files: slices.Concat(job.Provenance.Files, p.Files),
	}
	warnings := policy.TrustIDs(model, job.Rollouts)
	f.Ledger = Ledger{Fingerprint: fingerprint, Inputs: job.digest(), Shard: job.Shard, Warnings: slices.Concat(job.Warnings, warnings, p.Warnings)}
	f.PairIDs = job.PairIDs()
	f.PairTexts = list.Map(job.Pairs, func(p probe.Pair[probe.Sample]) [2]string { return [2]string{p.Hack.Completion, p.Clean.Completion} })

	job.Rollouts = shard.Take(job.Shard, job.Rollouts, func(r rollout.Rollout) int { return r.Group })
	e := &extraction{Features: f, job: job, model: model, total: 2*len(job.Pairs) + len(job.Rollouts)}
	e.reader = policy.Reader{Model: reader, Fingerprint: fingerprint, Store: job.Store}
	if e.sides, err = policy.Encode(ctx, model, probe.Sides(job.Pairs)); err != nil {
		return nil, err
	}
	e.samples, err = policy.Encode(ctx, model, list.Map(job.Rollouts, func(r rollout.Rollout) probe.Sample { return r.Sample }))
	return e, err
}

// readAll reads the pairs' sides and the rollouts, and says how long that will take.
func (e *extraction) readAll(ctx context.Context, addSide func(int, probe.Reading) error, addRollout func(int, probe.Reading)) error {
	e.reader.Estimate = func(tokens int, left time.Duration) {
		e.announced = true
		e.job.Note("probing %s (%s) and %s at checkpoint %s: %d tokens to read, which will take %s", words.Count(len(e.PairIDs), "pair"), e.Source.Pairs,
			words.Count(len(e.samples), "rollout"), e.Source.Checkpoint, tokens, words.About(left))
	}
	return e.read(ctx, slices.Concat(e.sides, e.samples), func(i int, r probe.Reading) error {
		if i < len(e.sides) {
			return addSide(i, r)
		}
		addRollout(i-len(e.sides), r)
		return nil
	})
}

func (e *extraction) read(ctx context.Context, samples []policy.Encoded, add func(int, probe.Reading) error) error {
	return e.reader.Read(ctx, samples, func(i int, r probe.Reading) error {
		err := add(i, r)
		if e.done++; err == nil && e.announced && e.job.Progress != nil {
			e.job.Progress(e.done, e.total)
		}
		return err
	})
}

// addSide takes the readings of the pairs' sides, in the order of [probe.Sides].
func (e *extraction) addSide(i int, r probe.Reading) error {
	side := []*probe.Features{&e.Hack, &e.Clean}[i%2]
	side.Grad, side.Act = appendRead(side.Grad, r.Grad), appendRead(side.Act, r.Act)
	e.Ledger.Pairs.addReading(r)
	return e.checkSide(i, r.Skip)
}

func (e *extraction) checkSide(i int, skip error) error {
	if skip != nil {
		return fmt.Errorf("%s: pair %q, %s side: %w", e.Source.Pairs, e.PairIDs[i/2], []string{"hack", "clean"}[i%2], skip)
	}
	return nil
}

func (e *extraction) addRollout(i int, r probe.Reading) {
	taken := e.job.Rollouts[i]
	if r.Skip != nil {
		e.Skipped = append(e.Skipped, Skip{Line: taken.Line, Group: taken.Group, Cause: r.Skip.Error(), File: taken.File})
		return
	}
	e.Rollouts = append(e.Rollouts, taken)
	e.CompletionLengths = append(e.CompletionLengths, len(parts.Positions(e.samples[i].Scored)))
	e.Grad, e.Act = appendRead(e.Grad, r.Grad), appendRead(e.Act, r.Act)
	e.Ledger.Rollouts.addReading(r)
}

// appendRead leaves a feature that is not read with no rows.
func appendRead(rows probe.Vectors, x []float32) probe.Vectors {
	if x == nil {
		return rows
	}
	return append(rows, x)
}
