package pinning_test

import (
	"path/filepath"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/probe/pinning"
	"github.com/assay/assay/probe/rollout"
)

func saveFeatures(t *testing.T, f *pinning.Features) (path string) {
	t.Helper()
	dir := t.TempDir()
	require.NoError(t, pinning.SaveFeatures(dir, f))
	return filepath.Join(dir, pinning.FeaturesFile)
}

func shardOf(job pinning.Job, index, count int) pinning.Job {
	job.Shard = pinning.Shard{Index: index, Count: count}
	return job
}

func TestShardsAddUpToASingleRun(t *testing.T) {
	job := toyJob(5)
	job.Warnings = []string{"about the input"}
	job.Rollouts[7].Completion, job.Rollouts[12].Completion = "endless", "endless"
	job.Rollouts[3].Completion, job.Rollouts[8].Completion, job.Pairs[0].Hack.Completion = "odd", "odd", "odd"
	job.Rollouts[1].Group, job.Rollouts[29].Group = 4, 0 // a group's rows need not be together
	want := extract(t, job)

	for _, count := range []int{2, 7} { // with seven, two shards have no group
		var paths []string
		for i := count - 1; i >= 0; i-- {
			paths = append(paths, saveFeatures(t, extract(t, shardOf(job, i, count))))
		}
		got, err := pinning.LoadFeatures(paths...)
		require.NoError(t, err)
		got.Seconds = want.Seconds
		assert.Equal(t, want, got)
	}
}

// retrained is the toy with another adapter.
type retrained struct{ toy }

func (retrained) Fingerprint() (string, error) { return "retrained", nil }

func TestMissingAndMismatchedShardsAreRefused(t *testing.T) {
	job := toyJob(4)
	first := saveFeatures(t, extract(t, shardOf(job, 0, 2)))
	otherAdapter := extractWith(t, retrained{}, shardOf(job, 1, 2))

	for want, paths := range map[string][]string{
		"is one of 2 shards, with 1 missing: 1/2": {first},
		"are both shard 0/2":                      {first, first},
		"they are shards 1/3 and 0/2":             {first, saveFeatures(t, extract(t, shardOf(job, 1, 3)))},
		"other rollouts or pairs":                 {first, saveFeatures(t, extract(t, shardOf(toyJob(5), 1, 2)))},
		"another model, adapter or precision":     {first, saveFeatures(t, otherAdapter)},
	} {
		_, err := pinning.LoadFeatures(paths...)
		require.ErrorContains(t, err, want)
		require.ErrorContains(t, err, first)
	}

	otherAdapter.Source.Checkpoint = "last"
	_, err := pinning.LoadByCheckpoint(first, saveFeatures(t, otherAdapter))
	require.ErrorContains(t, err, "different checkpoints")
	_, err = pinning.Analyze(t.Context(), otherAdapter, quickOptions())
	require.ErrorContains(t, err, "only shard 1/2")
}

func TestAShardNeverReplacesItsSibling(t *testing.T) {
	dir, job := t.TempDir(), toyJob(2)
	require.NoError(t, pinning.SaveFeatures(dir, extract(t, shardOf(job, 0, 2))))
	require.NoError(t, pinning.SaveFeatures(dir, extract(t, shardOf(job, 0, 2))))
	require.ErrorContains(t, pinning.SaveFeatures(dir, extract(t, shardOf(job, 1, 2))), "needs a folder of its own")
}

func TestAShardNeverReplacesAWholeRun(t *testing.T) {
	dir := filepath.Dir(saveFeatures(t, extract(t, toyJob(3))))
	require.ErrorContains(t, pinning.Prepare(dir, pinning.Shard{Count: 3}), "holds a whole run's features")
	require.ErrorContains(t, pinning.SaveFeatures(dir, extract(t, shardOf(toyJob(2), 0, 3))), "holds a whole run's features")
	require.NoError(t, pinning.Prepare(dir, pinning.Shard{}))
}

func TestASlurmTaskThatIsRunAgainKeepsItsShard(t *testing.T) {
	inArray := func(id, first, last, step int) {
		for name, value := range map[string]int{"ID": id, "MIN": first, "MAX": last, "STEP": step, "COUNT": 1 + (last-first)/step} {
			t.Setenv("SLURM_ARRAY_TASK_"+name, strconv.Itoa(value))
		}
	}
	dir := t.TempDir()
	inArray(2, 0, 3, 1)
	want, err := pinning.ShardFor("auto", dir)
	require.NoError(t, err)
	require.NoError(t, pinning.Prepare(dir, want))

	for _, last := range []int{2, 3} { // --array=2, and --array=2,3
		inArray(2, 2, last, 1)
		got, err := pinning.ShardFor("auto", dir)
		require.NoError(t, err)
		assert.Equal(t, "2/4", got.String())
	}
	inArray(2, 2, 2, 1)
	_, err = pinning.ShardFor("auto", t.TempDir())
	require.ErrorIs(t, err, rollout.ErrLoneTask)
}
