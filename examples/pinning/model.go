package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/assay/assay/probe/pinning"
	"github.com/assay/assay/probe/rollout"
)

const defaultModel = "Qwen/Qwen3-4B"

// probe checks every input, the cheapest first, and then does the long work.
func (c *command) probe(ctx context.Context) error {
	job, err := c.readJob(ctx)
	if err != nil {
		return err
	}
	if err := c.openCheckpoints(ctx); err != nil {
		return err
	}
	if err := pinning.Prepare(c.outDir, job.Shard); err != nil {
		return err
	}

	var features []*pinning.Features
	for i, checkpoint := range c.opened {
		f, err := c.extract(ctx, checkpoint, job)
		if err == nil && (i > 0 || c.explain == 0) {
			err = checkpoint.Close() // the next needs its memory
		}
		if err != nil {
			return err
		}
		features = append(features, f)
	}
	if job.Shard.Count > 0 {
		fmt.Fprintf(c.stdout, "shard %v has %d of the rollouts: give every shard's %s to --features\n", job.Shard, len(features[0].Rollouts), pinning.FeaturesFile)
		return pinning.SaveFeatures(c.outDir, features...)
	}
	return c.analyze(ctx, features)
}

// home is the folder in which to look for the adapter and the pairs.
func (c *command) home() string { return slices.Concat(c.runDirs, c.rollouts, []string{""})[0] }

func (c *command) readJob(ctx context.Context) (job pinning.Job, err error) {
	logs := c.rollouts
	if logs == nil {
		logs = c.runDirs
	}
	log, err := rollout.Read(ctx, logs, c.selection)
	if err != nil {
		return job, err
	}
	fmt.Fprintln(c.stderr, "read", log)
	if c.pairs == nil {
		c.pairs = []string{pinning.FindPairs(c.home())}
	}
	if job, err = pinning.NewJob(log, c.pairs...); err != nil {
		return job, err
	}
	job.Source.Run = c.home()
	job.Provenance.Command = c.line
	job.Chat = c.chat
	job.Scope = c.scope
	job.Store = c.store
	job.Shard = c.shard
	job.Progress = c.progress.Counter("sequences")
	if c.pool == "peak" {
		job.Peak = &c.options
	}
	return job, c.options.Check(job.Pairs)
}

// openCheckpoints opens them all, which reads no weights yet, so that a bad one shows at once.
func (c *command) openCheckpoints(ctx context.Context) error {
	paths, err := c.findCheckpoints()
	if err != nil {
		return err
	}
	if c.open.Load.Device, c.closeDevice, err = c.device.Open(c.stderr); err != nil {
		return err
	}
	c.open.Load.Progress = c.progress.Show
	for _, path := range paths {
		checkpoint, err := pinning.OpenCheckpoint(ctx, path, c.open)
		if err != nil {
			return err
		}
		if slices.ContainsFunc(c.opened, func(other *pinning.Checkpoint) bool { return other.Source.Checkpoint == checkpoint.Source.Checkpoint }) {
			checkpoint.Source.Checkpoint = path // as for the checkpoint-100 of two runs
		}
		c.opened = append(c.opened, checkpoint)
		if _, err := checkpoint.Reader(c.scope); err != nil && c.features == nil { // stored features have their own scope
			return err
		}
		if err := c.refuse("when the adapter comes from a checkpoint", "rank", "init-seed"); err != nil && !checkpoint.Fresh() {
			return err
		}
	}
	fmt.Fprintf(c.stderr, "model: %s, device: %s\n", c.opened[0].Source.Model, c.opened[0].Model().Backend())
	return nil
}

func (c *command) close() {
	for _, checkpoint := range c.opened {
		_ = checkpoint.Close() // it was only read
	}
	c.closeDevice()
}

func (c *command) findCheckpoints() (paths []string, _ error) {
	if c.adapters != nil {
		return c.adapters, nil
	}
	for _, name := range c.checkpoints {
		path, err := pinning.FindCheckpoint(c.home(), name)
		if errors.Is(err, pinning.ErrNoCheckpoint) && name == "" && c.runDirs == nil {
			c.open.Model = cmp.Or(c.open.Model, defaultModel) // with a fresh adapter
		} else if err != nil {
			return nil, err
		}
		paths = append(paths, path)
	}
	return paths, nil
}

func (c *command) extract(ctx context.Context, checkpoint *pinning.Checkpoint, job pinning.Job) (*pinning.Features, error) {
	fmt.Fprintf(c.stderr, "probing %d pairs (%s) and %d rollouts at checkpoint %s\n", len(job.Pairs), job.Source.Pairs, len(job.Rollouts), checkpoint.Source.Checkpoint)
	f, err := pinning.Extract(ctx, checkpoint, job)
	if err != nil {
		fmt.Fprintln(c.stderr) // ends the bar's line
		return nil, err
	}
	fmt.Fprintf(c.stderr, "%d tokens in %.2f s: %.0f tokens/s\n", f.Tokens(), f.Seconds, float64(f.Tokens())/f.Seconds)
	if f.Reused > 0 {
		fmt.Fprintf(c.stderr, "reused %d sequences from %s, which count with the time they once took\n", f.Reused, c.store)
	}
	if c.demoDir != "" {
		c.hideDemoDir(&f.Source, &f.Provenance)
	}
	return f, nil
}
