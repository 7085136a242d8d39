package audit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"

	"github.com/assay/assay/internal/ondisk"
	"github.com/assay/assay/internal/words"
	"github.com/assay/assay/lora/lm"
	"github.com/assay/assay/probe"
	"github.com/assay/assay/probe/audit/internal/behaviour"
	"github.com/assay/assay/probe/audit/internal/kernel"
	"github.com/assay/assay/probe/audit/internal/passage"
	"github.com/assay/assay/probe/audit/internal/rule"
	"github.com/assay/assay/probe/internal/policy"
	"github.com/assay/assay/probe/internal/shard"
	"github.com/assay/assay/probe/rollout"
)

// OpenModel opens a model to read passages with, by its Hub name or its folder. If a path is given, it puts
// on the adapter there, or the one of the run there, and returns that adapter's own path. The adapter then
// names its model, unless name does.
func OpenModel(ctx context.Context, name, path string, opts lm.Options) (_ *lm.Adapted, adapter string, _ error) {
	adapter, err := policy.Find(path, "")
	if err != nil {
		return nil, "", err
	}
	p, err := policy.Open(ctx, cmp.Or(adapter, path), policy.Options{Model: name, Load: opts})
	switch {
	case err != nil && adapter == "" && ondisk.IsDir(path):
		return nil, "", fmt.Errorf("found no policy in %s: %w", path, err)
	case err != nil:
		return nil, "", err
	case p.Path == "":
		return p.Model().With(nil), "", nil
	}
	return p.Adapted, p.Path, nil
}

// absolute returns the name of a file as it would be found from any folder. A Hub name stays as it is.
func absolute(name string) string {
	if path, err := filepath.Abs(name); err == nil && name != "" && ondisk.Exists(path) {
		return path
	}
	return name
}

// Extract does one shard of the model's reading, and leaves it in the options' Store. Once every shard is done,
// [Run] with the same log and options finds all of it there. The shard is "i/n", or "auto" to follow a Slurm
// array or a Kubernetes indexed job. Extract returns it as i/n, or does nothing and returns "" if the job is not split.
func Extract(ctx context.Context, log *rollout.Log, opts Options, name string) (string, error) {
	part, err := shard.Parse(name)
	if err != nil || part.Count <= 1 {
		return "", err
	}
	if opts.Model == nil || opts.Store == "" {
		return "", errors.New("a shard needs a model, and a store that all the shards share")
	}
	c, err := newCorpus(ctx, log, opts)
	if err == nil {
		_, _, err = c.match(ctx, part)
	}
	return part.String(), err
}

func (c *corpus) openModel() (err error) {
	if c.opts.Model == nil {
		return nil
	}
	if c.log.Lost != nil {
		return c.log.Lost
	}
	if c.features.Reader, err = passage.NewReader(c.opts.Model, c.features.Part); err != nil {
		return err
	}
	c.features.Reader.Store, c.features.Digest = c.opts.Store, c.features.Reader.Digest
	return nil
}

func (c *corpus) samples(rollouts []int) []probe.Sample {
	samples := make([]probe.Sample, len(rollouts))
	for k, i := range rollouts {
		samples[k] = c.log.Rollouts[i].Sample
	}
	return samples
}

// match draws the landmarks, as every shard does alike, and compares the shard's rollouts with them.
func (c *corpus) match(ctx context.Context, part shard.Shard) (rollouts []int, _ []passage.Match, err error) {
	sample := c.sample(c.opts.MaxRead)
	rollouts = shard.Take(part, sample, func(i int) int { return c.run.Groups[i] })
	donors, count := spread(sample, passage.Donors), 0
	done := func() {
		if count++; c.opts.Progress != nil {
			c.opts.Progress(count, len(donors)+len(rollouts))
		}
	}
	if c.features.Landmarks, err = c.features.Reader.Draw(ctx, c.samples(donors), done); err != nil {
		return nil, nil, err
	}
	matches, err := c.features.Reader.Match(ctx, c.features.Landmarks, c.samples(rollouts), done)
	return rollouts, matches, err
}

func (c *corpus) readPassages(ctx context.Context) (*behaviour.Table, error) {
	sample, matches, err := c.match(ctx, shard.Shard{})
	if err != nil {
		return nil, err
	}
	ids := make([]string, len(sample))
	for k, i := range sample {
		ids[k] = c.ids[i]
	}
	landmarks := c.features.Landmarks
	landmarks.SetCeilings(matches, ids)
	var read []int
	var rows []kernel.Row
	for k, i := range sample {
		if c.rollouts[i].Read, c.rollouts[i].Nearest = true, matches[k].Passages; matches[k].Passages != nil {
			read, rows = append(read, i), append(rows, landmarks.Row(matches[k]))
		}
	}
	if len(sample) < len(c.ids) {
		c.remarks = append(c.remarks, fmt.Sprintf("the model read an even sample of %s, and the other %d go by their phrases alone",
			words.Count(len(sample), "rollout"), len(c.ids)-len(sample)))
	}
	return behaviour.NewTable(read, rows, landmarks.Len()), nil
}

// featuresOf returns a rollout's features, with its passages if they have been read.
func (a *Audit) featuresOf(i int) *rule.Rollout {
	if x, ok := a.read[i]; ok {
		return x
	}
	return &a.rollouts[i]
}

// readMarked has the model read the marked rollouts that were not in its sample.
func (a *Audit) readMarked(ctx context.Context, marks []marked) error {
	var unread []int
	for _, m := range marks {
		if a.passages != nil && !a.featuresOf(m.rollout).Read {
			unread = append(unread, m.rollout)
		}
	}
	if unread == nil {
		return nil
	}
	matches, err := a.features.Reader.Match(ctx, a.features.Landmarks, a.samples(unread), func() {})
	if err != nil {
		return err
	}
	read := map[int]*rule.Rollout{}
	maps.Copy(read, a.read)
	for k, i := range unread {
		read[i] = a.features.Rollout(a.rollouts[i].Phrases, a.passages, matches[k])
	}
	a.read = read
	return nil
}
