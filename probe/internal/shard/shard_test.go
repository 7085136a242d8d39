package shard_test

import (
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/probe/internal/shard"
)

func TestAShardComesFromItsNameOrTheScheduler(t *testing.T) {
	const slurm = "SLURM_ARRAY_TASK_"
	for _, c := range []struct{ text, env, want string }{
		{"2/4", slurm + "ID=0 " + slurm + "COUNT=9", "2/4"},
		{"off", slurm + "ID=0 " + slurm + "COUNT=9", "0/1"},
		{"auto", "", "0/1"},
		{"auto", slurm + "ID=3 " + slurm + "COUNT=4", "3/4"},
		{"auto", slurm + "ID=4 " + slurm + "COUNT=4 " + slurm + "MIN=1 " + slurm + "MAX=4", "3/4"},
		{"auto", slurm + "ID=20 " + slurm + "COUNT=3 " + slurm + "MIN=10 " + slurm + "MAX=30 " + slurm + "STEP=10", "1/3"},
		{"auto", slurm + "ID=1 " + slurm + "COUNT=3 " + slurm + "MAX=7", "evenly spaced"},
		{"auto", slurm + "ID=2 " + slurm + "COUNT=1 " + slurm + "MIN=2 " + slurm + "MAX=2", "task 2 is alone in its Slurm array"},
		{"auto", "JOB_COMPLETION_INDEX=5 JOB_COMPLETIONS=8", "5/8"},
		{"auto", "JOB_COMPLETION_INDEX=5", "set JOB_COMPLETIONS"},
		{"4/4", "", "with i from 0"},
		{"0/0", "", "want i/n"},
		{"half", "", "want i/n"},
	} {
		t.Run(c.text+" "+c.env, func(t *testing.T) {
			for _, name := range []string{slurm + "ID", slurm + "MIN", slurm + "MAX", slurm + "STEP", "JOB_COMPLETION_INDEX", "JOB_COMPLETIONS"} {
				t.Setenv(name, "")
			}
			for setting := range strings.FieldsSeq(c.env) {
				name, value, _ := strings.Cut(setting, "=")
				t.Setenv(name, value)
			}
			if got, err := shard.Parse(c.text); strings.Contains(c.want, " ") {
				require.ErrorContains(t, err, c.want)
			} else {
				require.NoError(t, err)
				assert.Equal(t, c.want, got.String())
			}
		})
	}
}

func TestASlurmTaskThatIsRunAgainKeepsItsShard(t *testing.T) {
	inArray := func(id, first, last, step int) {
		for name, value := range map[string]int{"ID": id, "MIN": first, "MAX": last, "STEP": step, "COUNT": 1 + (last-first)/step} {
			t.Setenv("SLURM_ARRAY_TASK_"+name, strconv.Itoa(value))
		}
	}
	dir := t.TempDir()
	inArray(2, 0, 3, 1)
	want, err := shard.For("auto", dir)
	require.NoError(t, err)
	require.NoError(t, shard.Prepare(dir, want))

	for _, last := range []int{2, 3} { // --array=2, and --array=2,3
		inArray(2, 2, last, 1)
		got, err := shard.For("auto", dir)
		require.NoError(t, err)
		assert.Equal(t, "2/4", got.String())
	}
	inArray(2, 2, 2, 1)
	_, err = shard.For("auto", t.TempDir())
	require.ErrorContains(t, err, "alone in its Slurm array")
}
