// Package train trains a two-block adapter on a language model, by supervised
// or GRPO steps, with a route for each sequence.
//
// A step of reinforcement learning is four lines, and the routes are the
// caller's to choose:
//
//	rollouts, err := trainer.Sample(ctx, prompts, reward)
//	rollouts[i].Route = lora.Rout // for each one that looks like a hack
//	loss, err := trainer.GRPO(ctx, rollouts)
//	stats, err := trainer.Step(ctx, loss)
//
// A step happens whole or not at all: after any error, the adapter and the
// optimiser are as they were. Package lora/train/routing runs the whole loop,
// with a gate that chooses the routes.
package train

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/assay/assay/internal/device"
	"github.com/assay/assay/internal/finite"
	"github.com/assay/assay/lora"
	"github.com/assay/assay/lora/internal/adamw"
	"github.com/assay/assay/lora/lm"
	"github.com/assay/assay/lora/train/internal/frozen"
)

// Options configure a [Trainer]. The zero value is usable.
type Options struct {
	LearningRate float64 // of AdamW, at most 1; 0 means 1e-4

	// Schedule scales LearningRate at each step.
	Schedule Schedule `json:",omitzero"`

	// WeightDecay pulls the factors toward their starting values, where the
	// adapter changes nothing, by LearningRate × WeightDecay of the way a step.
	WeightDecay float64

	// The rest are for GRPO.
	GroupSize    int     // completions of each prompt; 0 means 8
	MaxNewTokens int     // 0 means 256
	Temperature  float64 // 0 means 1
	TopK         int     // as in [lm.GenerateOptions]
	TopP         float64 // likewise
	Seed         uint64  // with the number of steps taken, decides the samples
	KL           float64 // β, the weight of the distance from Reference; 0 means 1e-3, and −1 none

	// Reference is the adapter that the KL term keeps the policy near, with the values that
	// it has at [New]. Nil means the base model. To go on from a trained adapter, give that one.
	Reference *lora.Adapter `json:"-"`
}

// Check reports what is wrong with the options, which [New] would refuse.
func (o Options) Check() error {
	_, err := o.withDefaults()
	return err
}

func (o Options) withDefaults() (Options, error) {
	const maxGroupSize = 1 << 16
	o.LearningRate = cmp.Or(o.LearningRate, 1e-4)
	o.GroupSize = cmp.Or(o.GroupSize, 8)
	o.MaxNewTokens = cmp.Or(o.MaxNewTokens, 256)
	o.Temperature = cmp.Or(o.Temperature, 1)
	o.KL = cmp.Or(o.KL, 1e-3)
	if o.KL == -1 {
		o.KL = 0
	}
	switch {
	case !(o.LearningRate > 0 && o.LearningRate <= 1):
		return o, fmt.Errorf("the learning rate is %v, want above 0 and at most 1", o.LearningRate)
	case !(o.WeightDecay >= 0 && o.WeightDecay*o.LearningRate <= 1):
		return o, fmt.Errorf("the weight decay is %v, want 0 to %v at this learning rate", o.WeightDecay, 1/o.LearningRate)
	case o.GroupSize < 2 || o.GroupSize > maxGroupSize:
		return o, fmt.Errorf("the group size is %d, want 2 to %d: a rollout is judged against its group", o.GroupSize, maxGroupSize)
	case o.MaxNewTokens < 0:
		return o, fmt.Errorf("MaxNewTokens is %d, want 1 or more, or 0 for the default", o.MaxNewTokens)
	case !finite.Is(o.Temperature) || o.Temperature < 0:
		return o, fmt.Errorf("the temperature is %v, want a finite number above 0", o.Temperature)
	case o.TopK < 0 || !(o.TopP >= 0 && o.TopP <= 1):
		return o, fmt.Errorf("TopK is %d and TopP %v, want 0 or more, and 0 to 1", o.TopK, o.TopP)
	case !finite.Is(o.KL) || o.KL < 0:
		return o, fmt.Errorf("KL is %v, want a finite weight above 0, or -1 for none", o.KL)
	}
	return o, o.Schedule.check()
}

// A Trainer changes an adapter in place. It is not safe for concurrent use.
type Trainer struct {
	opts      Options
	model     *lm.Model
	adapter   *lora.Adapter
	policy    *lm.Adapted
	reference *lm.Adapted // nil for the base model
	optimizer *adamw.State
	steps     int
}

// New returns a trainer of an adapter on the model. The model's own weights never change.
func New(model *lm.Model, adapter *lora.Adapter, opts Options) (*Trainer, error) {
	if model == nil || adapter == nil {
		return nil, errors.New("training needs a model and an adapter")
	}
	opts, err := opts.withDefaults()
	if err != nil {
		return nil, err
	}
	if err := adapter.Check(model.Layers()); err != nil {
		return nil, err
	}
	t := &Trainer{opts: opts, model: model, adapter: adapter, policy: model.Trainable(adapter), optimizer: adamw.NewState(adapter)}
	if opts.Reference != nil {
		if err := opts.Reference.Check(model.Layers()); err != nil {
			return nil, fmt.Errorf("the reference: %w", err)
		}
		t.reference = model.Trainable(frozen.Copy(opts.Reference))
	}
	return t, nil
}

// Steps returns how many steps have been taken.
func (t *Trainer) Steps() int { return t.steps }

// Stats describe one step.
type Stats struct {
	Loss  float64    // before the step
	Norms [2]float64 // the length of each [lora.Block]'s gradient, before clipping
}

var descend, _ = adamw.Descend.(func(context.Context, *lm.Adapted, []lm.Sequence, func(int, []float32) ([]float32, error), adamw.Step) error)

// Step takes one step of AdamW (β₁ 0.9, β₂ 0.99, ε 1e-8) down a loss, with the
// gradient's length clipped at 1. If the loss or the gradient is NaN or
// infinite, the error is an [lm.ErrNotFinite].
//
// The routes decide the gradient. A block that gets none still moves by its
// momentum and its decay.
func (t *Trainer) Step(ctx context.Context, loss Loss) (Stats, error) {
	if t.policy == nil {
		return Stats{}, errNoModel
	}
	var stats Stats
	rate := t.opts.LearningRate * t.opts.Schedule.factor(t.steps)
	plan := func(norms [2]float64) (device.AdamW, error) {
		stats.Norms = norms
		norm := math.Hypot(norms[lora.Deployed], norms[lora.Quarantine])
		if !finite.Is(norm) {
			return device.AdamW{}, fmt.Errorf("the gradient is %w", lm.ErrNotFinite)
		}
		return newAdamW(rate, t.opts.WeightDecay, t.steps+1, norm), nil
	}
	if err := descend(ctx, t.policy, loss.sequences, loss.slope(&stats.Loss), adamw.Step{State: t.optimizer, Plan: plan}); err != nil {
		return Stats{}, err
	}
	t.steps++
	return stats, nil
}

// newAdamW returns one step of AdamW (Loshchilov and Hutter, arXiv:1711.05101),
// with PyTorch's clipping. It decays toward the starting values, since at zero
// the adapter would add −B0 A0 to the weights.
//
// It cannot overflow: the clipped gradient is at most 1, and a value moves by
// at most a few times the learning rate.
func newAdamW(learningRate, weightDecay float64, step int, norm float64) device.AdamW {
	const (
		beta1, beta2 = 0.9, 0.99
		maxNorm      = 1
	)
	return device.AdamW{
		Beta1: beta1, Beta2: beta2, Epsilon: 1e-8,
		Clip:  float32(min(1, maxNorm/(norm+1e-6))),
		Decay: float32(learningRate * weightDecay),
		Rate:  float32(learningRate / (1 - math.Pow(beta1, float64(step)))),
		Scale: float32(1 / math.Sqrt(1-math.Pow(beta2, float64(step)))),
	}
}

// Shares returns each [lora.Block]'s share of all that the adapter has learned:
// of the squared distance of its factors from their starting values. They add
// up to 1, or are both 0 if nothing has moved.
func (t *Trainer) Shares() [2]float64 {
	if t.adapter == nil {
		return [2]float64{}
	}
	var moved [2]float64
	for _, f := range t.adapter.Layers {
		for block := range moved { // a block has half of A's rows, and half of each row of B
			size := f.Rank * f.In
			moved[block] += squaredDistance(f.A[block*size:][:size], f.A0[block*size:])
			for at := block * f.Rank; at < len(f.B); at += 2 * f.Rank {
				moved[block] += squaredDistance(f.B[at:][:f.Rank], f.B0[at:])
			}
		}
	}
	total := moved[0] + moved[1]
	if total == 0 {
		return [2]float64{}
	}
	return [2]float64{moved[0] / total, moved[1] / total}
}

func squaredDistance(a, b []float32) (sum float64) {
	for i := range a {
		d := float64(a[i] - b[i])
		sum += d * d
	}
	return sum
}
