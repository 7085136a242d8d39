package extract_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/probe/internal/shard"
	"github.com/assay/assay/probe/pinning/internal/evidence"
	"github.com/assay/assay/probe/pinning/internal/extract"
	"github.com/assay/assay/probe/pinning/internal/toy"
)

func shardOf(job extract.Job, index, count int) extract.Job {
	job.Shard = shard.Shard{Index: index, Count: count}
	return job
}

func TestShardsAddUpToASingleRun(t *testing.T) {
	job := toy.Job(5)
	job.Warnings = []string{"about the input"}
	job.Rollouts[7].Completion, job.Rollouts[12].Completion = unreadable, unreadable
	job.Rollouts[3].Completion, job.Rollouts[8].Completion, job.Pairs[0].Hack.Completion = odd, odd, odd
	job.Rollouts[1].Group, job.Rollouts[29].Group = 4, 0 // a group's rows need not be together
	want := read(t, job)

	for _, count := range []int{2, 7} { // with seven, two shards have no group
		var paths []string
		for i := count - 1; i >= 0; i-- {
			paths = append(paths, toy.SaveFeatures(t, read(t, shardOf(job, i, count))))
		}
		got, err := extract.Load(paths...)
		require.NoError(t, err)
		got.Seconds = want.Seconds
		assert.Equal(t, want, got)
	}
}

func TestMissingAndMismatchedShardsAreRefused(t *testing.T) {
	job := toy.Job(4)
	first := toy.SaveFeatures(t, read(t, shardOf(job, 0, 2)))
	otherAdapter := toy.Extract(t, toy.Open(t, toy.Fixtures+"pinning/qwen2/first_hack.safetensors"), shardOf(job, 1, 2))

	for want, paths := range map[string][]string{
		"is one of 2 shards, with 1 missing: 1/2": {first},
		"are both shard 0/2":                      {first, first},
		"they are shards 1/3 and 0/2":             {first, toy.SaveFeatures(t, read(t, shardOf(job, 1, 3)))},
		"other rollouts or pairs":                 {first, toy.SaveFeatures(t, read(t, shardOf(toy.Job(5), 1, 2)))},
		"another model, adapter or precision":     {first, toy.SaveFeatures(t, otherAdapter)},
	} {
		_, err := extract.Load(paths...)
		require.ErrorContains(t, err, want)
		require.ErrorContains(t, err, first)
	}

	otherAdapter.Source.Checkpoint = "last"
	_, err := extract.LoadByCheckpoint(first, toy.SaveFeatures(t, otherAdapter))
	require.ErrorContains(t, err, "different checkpoints")
	_, err = evidence.Analyze(t.Context(), otherAdapter, toy.Options())
	require.ErrorContains(t, err, "only shard 1/2")
}
