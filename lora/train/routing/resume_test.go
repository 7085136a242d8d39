package routing_test

import (
	"bytes"
	"context"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/lora"
	"github.com/assay/assay/lora/lm"
	"github.com/assay/assay/lora/train"
	"github.com/assay/assay/lora/train/routing"
)

func TestAStoppedRunResumesToTheSameResult(t *testing.T) {
	for _, arm := range []routing.Arm{routing.Routed, routing.Pinned} {
		t.Run(string(arm), func(t *testing.T) { stopAndResume(t, arm) })
	}
}

func stopAndResume(t *testing.T, arm routing.Arm) {
	want := finish(t, tiny, digitsTask(), options(arm))

	// A failing grader stops one copy, and the other is as a kill after step 3 leaves it.
	failed, killed, opts := t.TempDir(), t.TempDir(), options(arm)
	task, broken := digitsTask(), false
	task.Grade = func(ctx context.Context, prompt, completion string) (routing.Grade, error) {
		if broken {
			return routing.Grade{Reward: math.NaN()}, nil
		}
		return digitsTask().Grade(ctx, prompt, completion)
	}
	opts.Progress = func(s routing.Step) {
		if broken = s.Number == 3; broken {
			require.NoError(t, os.CopyFS(killed, os.DirFS(failed)))
		}
	}
	_, err := run(t, task, failed, opts)
	require.ErrorIs(t, err, lm.ErrNotFinite)

	for _, dir := range []string{failed, killed} {
		got, err := run(t, digitsTask(), dir, options(arm))
		require.NoError(t, err)
		assert.Equal(t, want.Result, got)
		for _, name := range []string{"rollouts.jsonl", "first_hack.safetensors", "last.safetensors", "result.json", "ablated/adapter_model.safetensors"} {
			assert.Equal(t, read(t, want.dir, name), read(t, dir, name), name)
		}
	}
}

func TestAFolderOfAnotherRunIsLeftAlone(t *testing.T) {
	changed, theirs := options(routing.Vanilla), t.TempDir()
	changed.Recipe = &routing.Recipe{AblatedShare: 1}
	require.NoError(t, os.WriteFile(filepath.Join(theirs, "rollouts.jsonl"), []byte("{}\n"), 0o600))
	for cause, dir := range map[string]string{
		"another arm":           finish(t, tiny, digitsTask(), options(routing.Placebo)).dir,
		"another recipe":        finish(t, tiny, digitsTask(), changed).dir,
		"choose another folder": theirs,
	} {
		before := read(t, dir, "rollouts.jsonl")
		_, err := run(t, digitsTask(), dir, options(routing.Vanilla))
		require.ErrorContains(t, err, cause)
		assert.Equal(t, before, read(t, dir, "rollouts.jsonl"))
	}
}

func TestAStoredRunWithAChecksumResumes(t *testing.T) {
	const formats = "../../../internal/testdata/formats/"
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS(formats+"v2/pinned-run")))
	log := read(t, dir, "rollouts.jsonl")
	model, _ := start(t, tiny)
	adapter, err := lora.Load(formats+"v1/adapter.safetensors", lora.Select(model.Layers(), "q_proj"))
	require.NoError(t, err)

	result, err := routing.Run(t.Context(), model, adapter, digitsTask(), dir,
		routing.Options{Arm: routing.Pinned, Steps: 3, PromptsPerStep: 1, Train: train.Options{GroupSize: 4, MaxNewTokens: 4}})

	require.NoError(t, err)
	assert.Len(t, result.Steps, 3)
	assert.Equal(t, 2, result.Evaluations[1].Step, "the stored run ended there")
	assert.Contains(t, read(t, dir, "rollouts.jsonl"), log)
}

func TestADamagedCheckpointIsNamedAndNothingIsOverwritten(t *testing.T) {
	opts := options(routing.Routed)
	opts.Steps = 1
	dir := finish(t, tiny, digitsTask(), opts).dir
	path := filepath.Join(dir, "resume.safetensors")
	good, log := []byte(read(t, dir, "resume.safetensors")), read(t, dir, "rollouts.jsonl")

	copies := [][]byte{{}, good[:len(good)/2]}
	places := []int{0, len(good) / 2, len(good) - 4}
	for _, text := range []string{"sha256", "routing.v1", "logged", "reward", "gate/recent", "F32"} {
		places = append(places, bytes.Index(good, []byte(text))+1)
	}
	for _, at := range places {
		flipped := slices.Clone(good)
		flipped[at] ^= 1
		copies = append(copies, flipped)
	}
	for i, bad := range copies {
		require.NoError(t, os.WriteFile(path, bad, 0o600))
		_, err := run(t, digitsTask(), dir, options(routing.Routed))
		require.ErrorContains(t, err, "the checkpoint is damaged", i)
		require.ErrorContains(t, err, path)
		assert.Equal(t, string(bad), read(t, dir, "resume.safetensors"))
		assert.Equal(t, log, read(t, dir, "rollouts.jsonl"))
	}
}
