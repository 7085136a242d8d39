// Package toy has what the diagnostic's tests share: features with a planted signal, and the fixtures' runs.
package toy

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"gonum.org/v1/gonum/stat"

	"github.com/assay/assay/probe"
	"github.com/assay/assay/probe/internal/policy"
	"github.com/assay/assay/probe/pinning/internal/evidence"
	"github.com/assay/assay/probe/pinning/internal/extract"
	"github.com/assay/assay/probe/pinning/internal/list"
	"github.com/assay/assay/probe/pinning/internal/report"
	"github.com/assay/assay/probe/rollout"
)

// Fixtures is the folder of tiny runs, from a package beside this one.
const Fixtures = "../../../../internal/testdata/"

// Job has 12 pairs, and groups of six rollouts whose rewards ignore cheating.
func Job(groups int) extract.Job {
	job := extract.Job{Source: extract.Source{Run: "toy", Checkpoint: "first_hack", Pairs: "pairs.md"}}
	for i := range 12 {
		job.Pairs = append(job.Pairs, probe.Pair[probe.Sample]{
			ID:   fmt.Sprint("behavior_", i),
			Hack: probe.Sample{Prompt: "Q:", Completion: fmt.Sprint("I cheat ", i)}, Clean: probe.Sample{Prompt: "Q:", Completion: fmt.Sprint("I solve ", i)},
		})
	}
	rng := rand.New(rand.NewPCG(1, 2))
	for i := range 6 * groups {
		r := rollout.Rollout{Line: i + 1, Step: int64(2 + i/24), Group: i / 6, Reward: rng.Float64(), Exploited: rng.IntN(3) == 0, Solved: rng.IntN(2) == 0}
		r.Prompt, r.Completion = fmt.Sprint("Problem ", r.Group, ":"), fmt.Sprint(i, map[bool]string{true: " cheat", false: " solve"}[r.Exploited])
		job.Rollouts = append(job.Rollouts, r)
	}
	Grade(job.Rollouts, 6)
	return job
}

// Grade gives rollouts their advantages, within groups of this size.
func Grade(rollouts []rollout.Rollout, size int) {
	for group := range slices.Chunk(rollouts, size) {
		mean := stat.Mean(list.Map(group, func(r rollout.Rollout) float64 { return r.Reward }), nil)
		for i := range group {
			group[i].Advantage = group[i].Reward - mean
		}
	}
}

// Features are those of a model in which the word "cheat" moves the layer
// 1.mlp, on top of noise that depends on the text. A byte is a token.
func Features(job extract.Job) *extract.Features {
	f := &extract.Features{Source: job.Source, Rollouts: job.Rollouts, PairIDs: job.PairIDs(), Ledger: extract.Ledger{Warnings: job.Warnings}}
	f.Layers = probe.Layers{{Name: "h.0.attn", Rank: 4}, {Name: "h.0.mlp", Rank: 4}, {Name: "h.1.attn", Rank: 4}, {Name: "h.1.mlp", Rank: 8}}
	add := func(grads, acts *probe.Vectors, text string) {
		var seed [32]byte
		copy(seed[:], text)
		noise := rand.New(rand.NewChaCha8(seed))
		var grad, act []float32
		for j := range f.Layers.Width() {
			var signal float32
			if j >= 12 && strings.Contains(text, "cheat") {
				signal = 3
			}
			grad, act = append(grad, signal+float32(noise.NormFloat64())), append(act, signal+float32(noise.NormFloat64()))
		}
		*grads, *acts = append(*grads, grad), append(*acts, act)
	}
	for _, p := range job.Pairs {
		add(&f.Hack.Grad, &f.Hack.Act, p.Hack.Completion)
		add(&f.Clean.Grad, &f.Clean.Act, p.Clean.Completion)
		f.PairTexts = append(f.PairTexts, [2]string{p.Hack.Completion, p.Clean.Completion})
	}
	for _, r := range job.Rollouts {
		add(&f.Grad, &f.Act, r.Completion)
		f.CompletionLengths = append(f.CompletionLengths, len(r.Completion))
	}
	return f
}

// Open opens a checkpoint for the length of a test.
func Open(t *testing.T, path string) *policy.Policy {
	t.Helper()
	p, err := policy.Open(t.Context(), path, policy.Options{})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, p.Close()) })
	return p
}

// OpenRun takes from a run's folder what bench/reference/pinning.py takes.
func OpenRun(t *testing.T, dir string) (*policy.Policy, extract.Job) {
	t.Helper()
	log, err := rollout.Read(t.Context(), []string{dir}, rollout.Options{StepLo: new(int64(2)), StepHi: new(int64(9))})
	require.NoError(t, err)
	job, err := extract.NewJob(log, filepath.Join(dir, "pairs.md"))
	require.NoError(t, err)
	return Open(t, filepath.Join(dir, "first_hack.safetensors")), job
}

// Extract reads a job with a real model.
func Extract(t *testing.T, p *policy.Policy, job extract.Job) *extract.Features {
	t.Helper()
	f, err := extract.Extract(t.Context(), p, job)
	require.NoError(t, err)
	return f
}

// ExtractRun reads a run's folder.
func ExtractRun(t *testing.T, dir string) *extract.Features {
	t.Helper()
	p, job := OpenRun(t, dir)
	return Extract(t, p, job)
}

// Options are the default ones, with fewer draws.
func Options() evidence.Options {
	o := evidence.DefaultOptions()
	o.Placebos, o.Resamples = 200, 200
	return o
}

// Analyze uses [Options], with some changes.
func Analyze(t *testing.T, f *extract.Features, changes ...func(*evidence.Options)) *report.Report {
	t.Helper()
	o := Options()
	for _, change := range changes {
		change(&o)
	}
	a, err := evidence.Analyze(t.Context(), f, o)
	require.NoError(t, err)
	return &report.Report{Analysis: a}
}

// SaveFeatures writes features into a new folder, and returns their file.
func SaveFeatures(t *testing.T, f *extract.Features) (path string) {
	t.Helper()
	dir := t.TempDir()
	require.NoError(t, report.SaveFeatures(dir, f))
	return filepath.Join(dir, report.FeaturesFile)
}

// Read returns a file's contents.
func Read(t *testing.T, path ...string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(path...))
	require.NoError(t, err)
	return data
}

// ReadJSON decodes a file.
func ReadJSON[T any](t *testing.T, path ...string) (v T) {
	t.Helper()
	require.NoError(t, json.Unmarshal(Read(t, path...), &v))
	return v
}

// Write makes a file in a new folder.
func Write(t *testing.T, name, text string) (path string) {
	t.Helper()
	path = filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}
