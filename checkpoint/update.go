package checkpoint

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"

	"github.com/assay/assay/internal/finite"
	"github.com/assay/assay/internal/ondisk"
)

// A sample holds some of each tensor's values from before rounding. It is kept
// beside the step, so that a later one can be compared with it when the trainer
// has long overwritten the checkpoint.
type sample struct {
	perTensor int
	tensors   map[string]*sampled // by name and shape
}

type sampled struct {
	Tensor
	frozenAs DType
	values   []float32
}

const (
	sampleSuffix = ".sample"
	sampleValues = 1 << 20
	// leastKept is the share of the update below which most of it is lost.
	leastKept = 0.5
)

func newSample(tensors int) sample {
	return sample{min(4096, max(16, sampleValues/tensors)), map[string]*sampled{}}
}

func sampleKey(t Tensor) string { return fmt.Sprint(t.Name, t.Shape) }

// watch returns t, which adds to the sample as it is read: one value from each of equal stretches.
func (s sample) watch(t Tensor, frozenAs DType) Tensor {
	size := int64(t.DType.size())
	n := t.bytes / size
	if !t.DType.floating() || n == 0 {
		return t
	}
	got := &sampled{t, frozenAs, make([]float32, min(n, int64(s.perTensor)))}
	s.tensors[sampleKey(t)] = got
	stride := n / int64(len(got.values))
	t.chunks = func(yield func([]byte) error) error {
		random := rand.New(rand.NewPCG(1, 2))
		taken, next := 0, random.Int64N(stride)
		var seen int64
		return got.chunks(func(chunk []byte) error {
			for taken < len(got.values) && (next-seen)*size < int64(len(chunk)) {
				decodeFloats(got.values[taken:taken+1], chunk[(next-seen)*size:], got.DType)
				taken++
				next = int64(taken)*stride + random.Int64N(stride)
			}
			seen += int64(len(chunk)) / size
			return yield(chunk)
		})
	}
	return t
}

func (s sample) save(path string) error {
	var tensors []Tensor
	for key, t := range s.tensors {
		tensors = append(tensors, NewTensor(key, []int{len(t.values)}, t.values))
	}
	return Save(path, tensors, nil)
}

// kept returns how much of the update from earlier weights survives rounding,
// or nil if there is no update. With d the update, and d′ what it becomes once
// both ends are rounded, that is 1 − ‖d′ − d‖² / ‖d‖², and at least 0.
func (s sample) kept(before map[string][]float32) *float64 {
	var update, lost float64
	var scratch [4]byte
	for _, key := range slices.Sorted(maps.Keys(s.tensors)) {
		t := s.tensors[key]
		if len(before[key]) != len(t.values) {
			continue
		}
		weight := float64(t.bytes) / float64(t.DType.size()*len(t.values))
		for i, x := range t.values {
			from := before[key][i]
			d := float64(x) - float64(from)
			survives := float64(encodeFloat(scratch[:], x, t.frozenAs)) - float64(encodeFloat(scratch[:], from, t.frozenAs))
			if finite.Is(survives - d) { // a mask's infinities are no update
				update += weight * d * d
				lost += weight * (survives - d) * (survives - d)
			}
		}
	}
	if update == 0 {
		return nil
	}
	return new(max(0, 1-lost/update))
}

// isExact reports whether rounding changes none of the sample.
func (s sample) isExact() bool {
	var scratch [4]byte
	for _, t := range s.tensors {
		if slices.ContainsFunc(t.values, func(x float32) bool { return encodeFloat(scratch[:], x, t.frozenAs) != x }) {
			return false
		}
	}
	return true
}

// measureUpdate sets f.UpdateKept from the base's weights, or else from the
// earliest step beside f. It is an error if most of the update is lost.
func (f *Frozen) measureUpdate(ctx context.Context, c *Checkpoint, s sample, dtype DType) error {
	since := "the base model"
	before, err := c.sampleBase(ctx, s)
	if err == nil && len(before) == 0 {
		since, before, err = earliestSample(filepath.Dir(f.Dir), f.step)
	}
	if err != nil {
		return err
	}
	switch f.UpdateKept = s.kept(before); {
	case len(before) > 0 && s.isExact():
		f.UpdateKept = new(1.0)
	case f.UpdateKept != nil && *f.UpdateKept < leastKept:
		return fmt.Errorf("rounding to %s would erase the training: %.0f%% of the update since %s survives. "+
			"Freeze with --dtype float32, into a folder with no steps of another type", dtypes[dtype].torch, 100**f.UpdateKept, since)
	}
	return nil
}

// sampleBase returns the base model's values at the places of s.
func (c *Checkpoint) sampleBase(ctx context.Context, s sample) (map[string][]float32, error) {
	if c.isAdapter() { // whose B is the update, up to a factor
		zeros := map[string][]float32{}
		for key, t := range s.tensors {
			if strings.Contains(t.Name, ".lora_B.") || strings.HasPrefix(t.Name, "B/") {
				zeros[key] = make([]float32, len(t.values))
			}
		}
		return zeros, nil
	}
	base, err := c.openBase()
	if base == nil {
		return nil, err
	}
	defer base.Close()
	index := indexOf(base.Tensors)
	theirs, before, exact := sample{s.perTensor, map[string]*sampled{}}, map[string][]float32{}, s.isExact()
	for key, ours := range s.tensors {
		t, found := index.find(ours.Name)
		if !found || !t.DType.floating() || !slices.Equal(t.Shape, ours.Shape) {
			continue
		}
		if before[key] = nil; exact { // nothing is lost, whatever they are
			continue
		}
		if err := theirs.watch(t, F32).chunks(func([]byte) error { return ctx.Err() }); err != nil {
			return nil, err
		}
		before[key] = theirs.tensors[sampleKey(t)].values
	}
	return before, nil
}

// earliestSample returns the sample of the first step in out that has one, if that comes before step.
func earliestSample(out string, step int64) (since string, before map[string][]float32, err error) {
	steps, err := stepsIn(out)
	i := slices.IndexFunc(steps, func(n int64) bool {
		return n < step && ondisk.IsFile(beside(stepDir(out, n), sampleSuffix)) && ondisk.IsFile(weightsIn(stepDir(out, n)))
	})
	if i < 0 {
		return "", nil, err
	}
	file, err := Open(beside(stepDir(out, steps[i]), sampleSuffix))
	if err != nil {
		return "", nil, err
	}
	defer file.Close()
	before = map[string][]float32{}
	for _, t := range file.tensors {
		if before[t.Name], err = t.Float32s(); err != nil {
			return "", nil, err
		}
	}
	return fmt.Sprint("step ", steps[i]), before, nil
}
