package checkpoint_test

import (
	"context"
	"errors"
	"math"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/checkpoint"
)

func TestAScoreIsRefusedOnceAFileThatTheCommandNamesHasChanged(t *testing.T) {
	for file, args := range map[string][]string{
		"grade.py": {"grade.py"}, "rules.yaml": {"--rules=rules.yaml"}, "my/grade.py": {"-m", "my.grade"},
		"my/main.go": {"run", "./my"}, "run.sh": {"-c", "sh run.sh --fast"},
	} {
		t.Chdir(t.TempDir())
		require.NoError(t, errors.Join(os.Mkdir("my", 0o700), writeFile(".", file, "old")))
		command := must(checkpoint.Command(must(os.Executable()), append([]string{"evaluator", "nothing"}, args...)...))
		evaluator := func(ctx context.Context, job checkpoint.Job) error {
			return errors.Join(command(ctx, job), counts(1, 1)(ctx, job))
		}
		dir := dataDir(t, "validation.jsonl")
		must(finish(t.Context(), model(1, 1), dir, "out", evaluator))
		must(checkpoint.Select("out"))

		require.NoError(t, writeFile(".", file, "new"))
		_, err := finish(t.Context(), model(1, 1), dir, "out", evaluator)
		require.ErrorContains(t, err, filepath.FromSlash(file)+" has changed since step 1 was scored")
		assert.NoFileExists(t, "out/best.json")
		_, err = checkpoint.Select("out")
		require.ErrorContains(t, err, "has changed since")
	}
}

func TestAFileThatTheEvaluatorWritesIsNoInput(t *testing.T) {
	dir, out := dataDir(t, "validation.jsonl", "log"), t.TempDir()
	for step, text := range []string{"first", "second"} {
		must(finish(t.Context(), model(int64(step), 1), dir, out, func(ctx context.Context, job checkpoint.Job) error {
			job.Identify("logger", filepath.Join(dir, "log"))
			return errors.Join(writeFile(dir, "log", text), counts(float64(step), 0)(ctx, job))
		}))
	}
	assert.Equal(t, []int64{1, 0}, order(must(checkpoint.Select(out))))
}

func TestBestJSONGoesWhenAStepIsScoredOrItsWinnerOrDataChanges(t *testing.T) {
	for name, change := range map[string]func(dir, out string){
		"a new step": func(dir, out string) { must(finish(t.Context(), model(2, 1), dir, out, counts(9, 9))) },
		"other weights": func(_, out string) {
			require.NoError(t, os.RemoveAll(filepath.Join(out, "step-1")))
			freeze(t, model(1, 2), out)
		},
		"other data": func(dir, out string) {
			require.NoError(t, writeFile(dir, "validation.jsonl", "more"))
			_, err := checkpoint.Select(out)
			require.ErrorContains(t, err, "the data in "+dir+" has changed")
		},
	} {
		dir, out := bothSplits(t), t.TempDir()
		must(finish(t.Context(), model(1, 1), dir, out, counts(1, 1)))
		must(checkpoint.Select(out))
		must(finish(t.Context(), model(1, 1), dir, out, counts(1, 1)))
		require.FileExists(t, filepath.Join(out, "best.json"))
		change(dir, out)
		assert.NoFileExists(t, filepath.Join(out, "best.json"), name)
	}
}

func TestADivergedStepThatAnEarlierReleaseFrozeIsNotRanked(t *testing.T) {
	out := copyOf(t, "../internal/testdata/formats/v1/frozen", "out")
	require.NoError(t, checkpoint.Save(filepath.Join(out, "step-200/model.safetensors"), model(1, float32(math.NaN())).Tensors, nil))
	r := must(checkpoint.Select(out))
	assert.Equal(t, []int64{100}, order(r))
	assert.Contains(t, r.Warnings[0], "step 200 has weights that are not finite")
}
