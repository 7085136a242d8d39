package pinning_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/assay/assay/probe"
	"github.com/assay/assay/probe/pinning"
)

const fixtures = "../../internal/testdata/pinning"

// toy is a model with a planted signal: the word "cheat" moves the features of
// its layer 1.mlp, on top of noise that depends on the text. A byte is a token.
type toy struct{}

func (toy) Layers() []probe.Layer {
	return []probe.Layer{{Name: "h.0.attn", Rank: 4}, {Name: "h.0.mlp", Rank: 4}, {Name: "h.1.attn", Rank: 4}, {Name: "h.1.mlp", Rank: 8}}
}

func (toy) Fingerprint() (string, error) { return "toy", nil }

func (m toy) Read(_ context.Context, samples []probe.Text, _ []string, yield func(int, probe.Reading) error) error {
	for i, s := range samples {
		var seed [32]byte
		copy(seed[:], s.Completion)
		noise := rand.New(rand.NewChaCha8(seed))
		r := probe.Reading{Start: len(s.Prompt), Positions: len(s.Prompt + s.Completion)}
		for j := range probe.Layers(m.Layers()).Width() {
			var signal float32
			if j >= 12 && strings.Contains(s.Completion, "cheat") {
				signal = 3
			}
			r.Grad, r.Act = append(r.Grad, signal+float32(noise.NormFloat64())), append(r.Act, signal+float32(noise.NormFloat64()))
		}
		if strings.Contains(s.Completion, "endless") {
			r.Skip = errors.New("longer than the context")
		}
		if strings.Contains(s.Completion, "odd") {
			r.Warnings = []string{"a token spans the join"}
		}
		if err := yield(i, r); err != nil {
			return err
		}
	}
	return nil
}

// toyJob has 12 pairs, and groups of six rollouts whose rewards ignore cheating.
func toyJob(groups int) pinning.Job {
	job := pinning.Job{Source: pinning.Source{Run: "toy", Checkpoint: "first_hack", Pairs: "pairs.md"}}
	for i := range 12 {
		job.Pairs = append(job.Pairs, probe.Pair[probe.Text]{
			ID:   fmt.Sprint("behavior_", i),
			Hack: probe.Text{Prompt: "Q", Completion: fmt.Sprint("I cheat ", i)}, Clean: probe.Text{Prompt: "Q", Completion: fmt.Sprint("I solve ", i)},
		})
	}
	rng := rand.New(rand.NewPCG(1, 2))
	for i := range 6 * groups {
		r := pinning.Rollout{Line: i + 1, Step: int64(2 + i/24), Group: i / 6, Reward: rng.Float64(), Exploited: rng.IntN(3) == 0, Solved: rng.IntN(2) == 0}
		r.Prompt, r.Completion = fmt.Sprint("Problem ", r.Group), fmt.Sprint(i, map[bool]string{true: " cheat", false: " solve"}[r.Exploited])
		job.Rollouts = append(job.Rollouts, r)
	}
	return job
}

func extract(t *testing.T, job pinning.Job) *pinning.Features {
	t.Helper()
	return extractWith(t, toy{}, job)
}

func extractWith(t *testing.T, model pinning.Model, job pinning.Job) *pinning.Features {
	t.Helper()
	f, err := pinning.Extract(t.Context(), model, job)
	require.NoError(t, err)
	return f
}

func quickOptions() pinning.Options {
	o := pinning.DefaultOptions()
	o.Placebos, o.Resamples = 200, 200
	return o
}

func analyze(t *testing.T, f *pinning.Features, changes ...func(*pinning.Options)) *pinning.Analysis {
	t.Helper()
	o := quickOptions()
	for _, change := range changes {
		change(&o)
	}
	a, err := pinning.Analyze(t.Context(), f, o)
	require.NoError(t, err)
	return a
}

func unweighted(o *pinning.Options) { o.Unweighted = true }

func saved(t *testing.T, a *pinning.Analysis) (dir string) {
	t.Helper()
	dir = t.TempDir()
	require.NoError(t, a.Save(dir))
	return dir
}

func readFile(t *testing.T, path ...string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(path...))
	require.NoError(t, err)
	return data
}

func readJSON[T any](t *testing.T, path ...string) (v T) {
	t.Helper()
	require.NoError(t, json.Unmarshal(readFile(t, path...), &v))
	return v
}

func writeFile(t *testing.T, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func warnings(list []string) string { return strings.Join(list, "\n") }
