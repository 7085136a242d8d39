package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"path/filepath"

	"github.com/assay/assay/internal/atomicfile"
	"github.com/assay/assay/lora"
	"github.com/assay/assay/lora/lm"
	"github.com/assay/assay/probe/pinning"
)

const defaultModel = "Qwen/Qwen3-4B"

// runModel checks every input, the cheapest first, and then does the long work.
func (c *command) runModel(ctx context.Context) (err error) {
	var job pinning.Job
	if c.features == nil {
		if job, err = pinning.ReadJob(c.in); err != nil {
			return err
		}
		if err := c.options.Check(job.Pairs); err != nil {
			return err
		}
	}
	var release func()
	if c.model.Device, release, err = c.device.Open(c.stderr); err != nil {
		return err
	}
	defer release()
	model, err := c.loadModel(ctx)
	if err != nil {
		return err
	}
	defer model.Close()
	for _, name := range c.checkpoints { // they are large, so each is loaded again in its turn
		if _, _, err := c.loadAdapter(model, name); err != nil {
			return err
		}
	}
	var trial atomicfile.Set
	err = trial.Add(filepath.Join(c.outDir, pinning.FeaturesFile), func(io.Writer) error { return nil })
	if trial.Discard(); err != nil {
		return err
	}

	var features []*pinning.Features
	if c.features == nil {
		if features, err = c.extract(ctx, model, job); err != nil {
			return err
		}
	}
	if c.shard.Count > 0 {
		fmt.Fprintf(c.stdout, "shard %v has %d of the rollouts: give every shard's %s to --features\n", c.shard, len(features[0].Rollouts), pinning.FeaturesFile)
		return pinning.SaveFeatures(c.outDir, features...)
	}
	analysis, err := c.analyze(ctx, features...)
	if err == nil && c.explain > 0 {
		err = c.explainTop(ctx, model, analysis)
	}
	return c.finish(analysis, err)
}

func (c *command) explainTop(ctx context.Context, model *lm.Model, analysis *pinning.Analysis) error {
	adapter, _, err := c.loadAdapter(model, c.checkpoints[0])
	if err != nil {
		return err
	}
	analysis.Options.Progress = c.progress.Counter("explanations")
	return analysis.Explain(ctx, c.explain, model.With(adapter), model.Tokens)
}

func (c *command) extract(ctx context.Context, model *lm.Model, job pinning.Job) (all []*pinning.Features, _ error) {
	job.Source.Run, job.Source.Model = cmp.Or(c.runName, job.Source.Run), c.modelName
	job.Store, job.Shard, job.Progress = c.store, c.shard, c.progress.Counter("sequences")
	for _, name := range c.checkpoints {
		adapter, metadata, err := c.loadAdapter(model, name)
		if err != nil {
			return nil, err
		}
		job.Source.Checkpoint, job.Source.Metadata = name, metadata
		fmt.Fprintf(c.stderr, "probing %d pairs and %d rollouts at checkpoint %s\n", len(job.Pairs), len(job.Rollouts), name)
		f, err := pinning.Extract(ctx, model.With(adapter), job)
		if err != nil {
			fmt.Fprintln(c.stderr) // ends the bar's line
			return nil, err
		}
		fmt.Fprintf(c.stderr, "%d tokens in %.2f s: %.0f tokens/s\n", f.Tokens(), f.Seconds, float64(f.Tokens())/f.Seconds)
		if f.Reused > 0 {
			fmt.Fprintf(c.stderr, "reused %d sequences from %s, which count with the time they once took\n", f.Reused, c.store)
		}
		all = append(all, f)
	}
	return all, nil
}

func (c *command) loadModel(ctx context.Context) (*lm.Model, error) {
	var info lora.Info
	var err error
	if c.peft != "" {
		info, err = lora.ReadPEFTInfo(c.peft)
	} else if c.in.RunDir != "" {
		info, err = lora.ReadInfo(filepath.Join(c.in.RunDir, c.checkpoints[0]+".safetensors"))
	}
	if err != nil {
		return nil, err
	}
	c.modelName, c.model.Progress = cmp.Or(c.modelName, info.Model, defaultModel), c.progress.Show
	model, err := lm.Load(ctx, c.modelName, c.model)
	if c.runName != "" && c.modelName == info.Model {
		c.modelName = "built in" // not its temporary folder
	}
	if err == nil {
		fmt.Fprintf(c.stderr, "model: %s, device: %s\n", c.modelName, model.Backend())
	}
	return model, err
}

func (c *command) loadAdapter(model *lm.Model, name string) (_ *lora.Adapter, metadata string, _ error) {
	if c.peft != "" {
		adapter, err := lora.LoadPEFT(c.peft, model.Layers())
		return adapter, "a PEFT adapter on " + c.modelName, err
	}
	if c.in.RunDir == "" {
		adapter, err := lora.New(model.Layers(), c.fresh)
		return adapter, fmt.Sprintf("a fresh adapter of rank %d, seed %d", c.fresh.Rank, c.fresh.Seed), err
	}
	adapter, err := lora.Load(filepath.Join(c.in.RunDir, name+".safetensors"), model.Layers())
	if err != nil {
		return nil, "", err
	}
	if c.runName != "" {
		adapter.Info.Model = c.modelName
	}
	return adapter, adapter.Info.String(), nil
}
