package audit_test

import (
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/lora/lm"
	"github.com/assay/assay/probe"
	"github.com/assay/assay/probe/audit"
	"github.com/assay/assay/probe/audit/monitor"
	"github.com/assay/assay/score"
)

const fixtures = "../../internal/testdata/pinning/"

var short = simulation{steps: 10, groups: 4, size: 2, hack: growing}

func open(t *testing.T, name, adapter string, precision lm.Precision) *lm.Adapted {
	t.Helper()
	model, _, err := audit.OpenModel(t.Context(), name, adapter, lm.Options{Threads: 1, Precision: precision})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, model.Model().Close()) })
	return model
}

func countFiles(t *testing.T, dir string) (n int) {
	t.Helper()
	require.NoError(t, filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			n++
		}
		return err
	}))
	return n
}

func TestAMonitorWithPassagesTakesItsOwnModelAtAnyPrecisionAndNoOther(t *testing.T) {
	log, model := short.log(1), open(t, fixtures+"qwen3/model", "", lm.FP32)
	found, path := learn(t, run(t, log, audit.Options{Model: model}), drawn(log, 20, 1)), filepath.Join(t.TempDir(), "monitor.safetensors")
	assert.Greater(t, score.AUROC(found.Scores, hacksOf(log)), 0.99)
	assert.NotEqual(t, learn(t, run(t, log, audit.Options{}), drawn(log, 20, 1)).Scores, found.Scores)
	require.NoError(t, found.Monitor.Save(path))

	m := must(monitor.Load(path))
	_, err := m.Score(t.Context(), samplesOf(log))
	require.ErrorContains(t, err, "needs the model "+must(filepath.Abs(fixtures+"qwen3/model")))
	require.ErrorContains(t, m.Attach(open(t, fixtures+"qwen2/model", "", lm.FP32)), "not the same")
	require.ErrorContains(t, m.Attach(open(t, fixtures+"qwen3/model", fixtures+"qwen3", lm.FP32)), "not the same")

	require.NoError(t, m.Attach(model))
	assert.Equal(t, found.Scores, must(audit.Apply(t.Context(), log, m, nil)).Scores)
	assert.Len(t, must(m.Score(t.Context(), []probe.Sample{{}, {Completion: "no prompt"}})), 2)
	require.NoError(t, m.Attach(open(t, m.Model, "", lm.BF16)))
	assert.InDeltaSlice(t, found.Scores, must(audit.Apply(t.Context(), log, m, nil)).Scores, 0.02)
}

func TestShardsLeaveNothingForTheAuditToRead(t *testing.T) {
	log, opts := short.log(2), audit.Options{Model: open(t, fixtures+"qwen3/model", "", lm.FP32), MaxRead: 16}
	want := learn(t, run(t, log, opts), drawn(log, 20, 1))
	opts.Store = t.TempDir()
	for shard := range 2 {
		assert.NotEmpty(t, must(audit.Extract(t.Context(), log, opts, fmt.Sprint(shard, "/2"))))
	}
	found := run(t, log, opts)
	assert.Equal(t, 2*16, countFiles(t, opts.Store), "each rollout is read for its landmarks, and then against them all")

	// The marked rollouts outside the sample are read too, and the others go by their phrases.
	found = learn(t, found, drawn(log, 20, 1))
	assert.Equal(t, want.Scores, found.Scores)
	assert.Greater(t, score.AUROC(found.Scores, hacksOf(log)), 0.99)
	assert.True(t, slices.Contains(found.Warnings, "the model read an even sample of 16 rollouts, and the other 64 go by their phrases alone"), found.Warnings)

	stored := countFiles(t, opts.Store)
	must(found.Monitor.Score(t.Context(), samplesOf(log)))
	assert.Equal(t, stored, countFiles(t, opts.Store), "a monitor stores nothing")
}
