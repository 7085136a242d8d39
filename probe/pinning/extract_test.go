package pinning_test

import (
	"bytes"
	"encoding/binary"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/checkpoint"
	"github.com/assay/assay/probe/pinning"
)

func TestASkippedRolloutIsReportedAndLeavesItsGroup(t *testing.T) {
	job := toyJob(2)
	job.Rollouts[1].Completion, job.Rollouts[1].Reward = "endless", 1000
	job.Rollouts[7].Completion, job.Pairs[0].Hack.Completion = "odd", "odd"
	f := extract(t, job)

	assert.Equal(t, []pinning.Skip{{Line: 2, Cause: "longer than the context"}}, f.Skipped)
	assert.Len(t, f.Grad, 11)
	assert.InDelta(t, 0, f.Advantages[0], 1, "the skipped reward is not in the mean")
	assert.Equal(t, []string{
		"a token spans the join (2 sequences)",
		"skipped the rollout on line 2: longer than the context",
		"skipping 1 rollout cut 1 group, so advantages there differ from the trainer's",
	}, f.Warnings())
}

func TestAPairThatCannotBeReadStopsTheRunBeforeAnyRollout(t *testing.T) {
	job, read := toyJob(2), 0
	job.Pairs[1].Clean.Completion = "endless"
	job.Progress = func(done, _ int) { read = done }
	_, err := pinning.Extract(t.Context(), toy{}, job)
	require.EqualError(t, err, `pairs.md: pair "behavior_1", clean side: longer than the context`)
	assert.Equal(t, 3, read)
}

func TestReadingNoRolloutIsAnError(t *testing.T) {
	job := toyJob(1)
	job.Rollouts = job.Rollouts[:1]
	job.Rollouts[0].Completion = "endless"
	_, err := pinning.Extract(t.Context(), toy{}, job)
	require.ErrorContains(t, err, "none of the rollouts: line 1: longer than the context")
}

func TestSavedFeaturesLoadAsTheyWere(t *testing.T) {
	job := toyJob(3)
	job.Rollouts[0].Completion, job.Rollouts[1].Completion = "größe 合計\x00", "endless"
	want := extract(t, job)
	got, err := pinning.LoadFeatures(saveFeatures(t, want))
	require.NoError(t, err)
	assert.Equal(t, want, got)
}

func TestOtherFilesAreRefusedAsFeatures(t *testing.T) {
	f := extract(t, toyJob(1))
	path := saveFeatures(t, f)
	file, err := checkpoint.Open(path)
	require.NoError(t, err)
	defer file.Close()

	changed := func(key, value string, tensors []checkpoint.Tensor) string {
		path, metadata := filepath.Join(t.TempDir(), "changed.safetensors"), file.Metadata()
		metadata[key] = value
		require.NoError(t, checkpoint.Save(path, tensors, metadata))
		return path
	}
	whole := readFile(t, path)
	flipped := slices.Clone(whole)
	first, err := binary.Append(nil, binary.LittleEndian, f.Act[0])
	require.NoError(t, err)
	flipped[bytes.Index(whole, first)] ^= 1
	for want, path := range map[string]string{
		"not a file of pinning features": fixtures + "/qwen3/first_hack.safetensors",
		"truncated":                      writeFile(t, "cut.safetensors", string(whole[:len(whole)-9])),
		`version "3"`:                    changed("version", "3", file.Tensors()),
		"fail their checksum":            writeFile(t, "flipped.safetensors", string(flipped)),
		"damaged":                        changed("pinning", "{}", file.Tensors()),
		`"ACT"`:                          changed("note", "", file.Tensors()[1:]),
		`"G" has the shape [6 20]`:       changed("pinning", `{"layers": ["a"], "ranks": [3], "pair_ids": ["p"]}`, file.Tensors()),
	} {
		_, err := pinning.LoadFeatures(path)
		require.ErrorContains(t, err, want)
		require.ErrorContains(t, err, path)
	}
}
