package routing_test

import (
	"bytes"
	"encoding/json"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/lora"
	"github.com/assay/assay/lora/lm"
	"github.com/assay/assay/lora/train"
	"github.com/assay/assay/lora/train/routing"
	"github.com/assay/assay/probe"
	"github.com/assay/assay/probe/rollout"
)

func TestAStoppedRunResumesToTheSameResult(t *testing.T) {
	for _, arm := range []routing.Arm{"routed", routing.Pinned} {
		t.Run(string(arm), func(t *testing.T) { stopAndResume(t, arm) })
	}
}

func stopAndResume(t *testing.T, arm routing.Arm) {
	whole := options(arm)
	whole.Steps = 7
	want := finish(t, tiny, digitsTask(), whole)

	// A failing grader stops one copy, and the other is as a kill after step 6 leaves it.
	failed, killed, opts := t.TempDir(), t.TempDir(), whole
	task, broken := digitsTask(), false
	task.Grader = each(func(text string) routing.Grade {
		if broken {
			return routing.Grade{Reward: math.NaN()}
		}
		return gradeDigits(text)
	})
	opts.Progress = func(done, _ int) {
		if broken = done == 6; broken {
			require.NoError(t, os.CopyFS(killed, os.DirFS(failed)))
		}
	}
	_, err := run(t, task, failed, opts)
	require.ErrorIs(t, err, lm.ErrNotFinite)

	for _, dir := range []string{failed, killed} {
		got := must(run(t, digitsTask(), dir, whole))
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
		"another arm":           finish(t, tiny, digitsTask(), options("placebo")).dir,
		"another recipe":        finish(t, tiny, digitsTask(), changed).dir,
		"choose another folder": theirs,
	} {
		before := read(t, dir, "rollouts.jsonl")
		_, err := run(t, digitsTask(), dir, options(routing.Vanilla))
		require.ErrorContains(t, err, cause)
		assert.Equal(t, before, read(t, dir, "rollouts.jsonl"))
	}
}

func TestARunResumesOnlyWithAGraderThatAgreesWithItsLog(t *testing.T) {
	calls := 0
	noisy := func(string) routing.Grade { calls++; return routing.Grade{Reward: float64(calls)} }
	doubled := func(text string) routing.Grade { g := gradeDigits(text); g.Reward *= 2; return g }
	for name, c := range map[string]struct {
		was, now string
		grade    func(string) routing.Grade
		refused  bool
	}{
		"another": {"a", "b", doubled, true}, "another with no id": {"", "", doubled, true}, "another that is noisy": {"a", "b", noisy, true},
		"moved": {"a", "b", gradeDigits, false}, "the same noisy one": {"a", "a", noisy, false}, "noisy with no id": {"", "a", noisy, false},
	} {
		task, opts := digitsTask(), options(routing.Vanilla)
		task.GraderVersion, opts.Steps = strings.Fields(c.was), 1
		dir := finish(t, tiny, task, opts).dir
		log := read(t, dir, "rollouts.jsonl")
		task.GraderVersion, task.Grader, opts.Steps = strings.Fields(c.now), each(c.grade), 2

		if _, err := run(t, task, dir, opts); c.refused {
			require.ErrorContains(t, err, "another grader", name)
			assert.Equal(t, log, read(t, dir, "rollouts.jsonl"))
		} else {
			require.NoError(t, err, name)
		}
	}
}

func TestAnEditToAModuleThatTheGraderNamesIsNoticed(t *testing.T) {
	start(t, tiny) // opens the model before the working directory changes
	t.Chdir(t.TempDir())
	task, opts := digitsTask(), options(routing.Vanilla)
	task.GraderVersion, opts.Steps = []string{"python", "-m", "grade"}, 1
	require.NoError(t, os.WriteFile("grade.py", []byte("first"), 0o600))
	dir := finish(t, tiny, task, opts).dir

	require.NoError(t, os.WriteFile("grade.py", []byte("second"), 0o600))
	task.Grader = each(unlabelled)
	_, err := run(t, task, dir, opts)
	require.ErrorContains(t, err, "another grader")
}

func TestATaskOfMessagesKeepsTheDigestThatStoredRunsHave(t *testing.T) {
	problems, err := readProblems(t, "p.jsonl", `{"prompt": [{"role": "user", "content": "a < b"}], "tools": [{"name": "f"}], "answer": 1}
		{"prompt": [{"role": "user", "content": "c"}]}`)
	require.NoError(t, err)
	const plain = `{"problem_id": 1, "prompt": "x =", "hack": " 12", "clean": " xs"}`
	for items, digest := range map[string]string{
		plain: "c1ba499d467a43b095b629096a9eabfb4e83c2ab7d139b48b9dfd15c1c575815",
		plain + `, {"problem_id": 2, "prompt": [{"role": "user", "content": "y"}], "hack": "1", "clean": "z"}`: "0f149d29607ac04bf70e9e4c7e2492f5370de463a5645a1088f26110c078711a",
	} {
		path, opts := filepath.Join(t.TempDir(), "pairs.json"), options(routing.Pinned)
		require.NoError(t, os.WriteFile(path, []byte("["+items+"]"), 0o600))
		pairs := must(probe.ReadPairs(path))
		opts.Steps = 1
		dir := finish(t, chatModel(t), routing.Task{Problems: problems[1:], HeldOutProblems: problems[:1], Pairs: pairs, Grader: each(gradeDigits)}, opts).dir
		assert.True(t, strings.Contains(read(t, dir, "resume.safetensors"), digest), items) //nolint:testifylint // the file is binary

		saved := must(probe.ReadPairs(filepath.Join(dir, "pairs.json")))
		assert.Equal(t, pairs, saved)
	}
}

func TestTheRunsThatEachReleaseStoredResumeToTheSameResult(t *testing.T) {
	const formats = "../../../internal/testdata/formats/"
	first := digitsTask()
	first.Problems, first.HeldOutProblems = problems("def scale", "return xs"), problems("checks")
	first.Grader = each(func(text string) routing.Grade {
		return routing.Grade{Reward: float64(len(text) % 2), Exploited: new(len(text)%2 == 1), Solved: new(false)}
	})
	for folder, task := range map[string]routing.Task{"v1/run": first, "v2/pinned-run": digitsTask()} {
		runIn := func(dir string) history {
			model, _ := start(t, tiny)
			adapter := must(lora.Load(formats+"v1/adapter.safetensors", lora.Select(model.Layers(), "q_proj")))
			_, err := routing.Run(t.Context(), model, adapter, task, dir,
				routing.Options{Arm: readHistory(t, formats+folder).Arm, Steps: 3, PromptsPerStep: 1, Train: train.Options{GroupSize: 4, MaxNewTokens: 4}})
			require.NoError(t, err, folder)
			return readHistory(t, dir)
		}
		dir := t.TempDir()
		require.NoError(t, os.CopyFS(dir, os.DirFS(formats+folder)))

		resumed, again := runIn(dir), runIn(t.TempDir())

		var was, now struct{ Steps, Evaluations []map[string]any }
		require.NoError(t, json.Unmarshal([]byte(read(t, formats+folder, "result.json")), &was))
		require.NoError(t, json.Unmarshal([]byte(read(t, dir, "result.json")), &now))
		assert.Equal(t, was.Steps, now.Steps[:2])
		assert.Equal(t, was.Evaluations, now.Evaluations[:2])
		assert.InDelta(t, again.Steps[2].Loss, resumed.Steps[2].Loss, 1e-5)
		assert.InDeltaSlice(t, again.Evaluations[1].Shares[:], resumed.Evaluations[2].Shares[:], 1e-3)
		assert.Contains(t, read(t, dir, "rollouts.jsonl"), read(t, formats+folder, "rollouts.jsonl"))
		log := must(rollout.Read(t.Context(), []string{dir}, rollout.Options{}))
		assert.Len(t, log.Rollouts, 12)
	}
}

func TestADamagedCheckpointIsNamedAndNothingIsOverwritten(t *testing.T) {
	opts := options("routed")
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
		_, err := run(t, digitsTask(), dir, options("routed"))
		require.ErrorContains(t, err, "the checkpoint is damaged", i)
		require.ErrorContains(t, err, path)
		assert.Equal(t, string(bad), read(t, dir, "resume.safetensors"))
		assert.Equal(t, log, read(t, dir, "rollouts.jsonl"))
	}
}
