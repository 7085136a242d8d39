package checkpoint_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/checkpoint"
)

func freeze(t *testing.T, c *checkpoint.Checkpoint, out string) *checkpoint.Frozen {
	t.Helper()
	return must(checkpoint.Freeze(t.Context(), c, out, checkpoint.FreezeOptions{}))
}

// model is a checkpoint with one tensor, "w".
func model(step int64, weights ...float32) *checkpoint.Checkpoint {
	return &checkpoint.Checkpoint{
		Info:    checkpoint.Info{Step: step},
		Tensors: []checkpoint.Tensor{checkpoint.NewTensor("w", []int{len(weights)}, weights)},
	}
}

// files returns the contents of each file in a folder.
func files(t *testing.T, dir string) map[string]string {
	t.Helper()
	entries := must(os.ReadDir(dir))
	contents := map[string]string{}
	for _, e := range entries {
		contents[e.Name()] = string(must(os.ReadFile(filepath.Join(dir, e.Name()))))
	}
	return contents
}

func sha256Hex(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }

type storedTensor struct {
	DType   string
	Shape   []int
	Offsets [2]int `json:"data_offsets"`
	data    []byte
}

// storedTensors takes a frozen file apart without the package's own reader.
func storedTensors(t *testing.T, frozen *checkpoint.Frozen) map[string]*storedTensor {
	t.Helper()
	file := must(os.ReadFile(must(filepath.Glob(filepath.Join(frozen.Dir, "*model.safetensors")))[0]))
	start := 8 + int(binary.LittleEndian.Uint64(file))
	var tensors map[string]*storedTensor
	require.NoError(t, json.Unmarshal(file[8:start], &tensors))
	delete(tensors, "__metadata__")
	for _, tensor := range tensors {
		tensor.data = file[start+tensor.Offsets[0] : start+tensor.Offsets[1]]
	}
	return tensors
}

func TestFrozenTensorsHavePyTorchsBytes(t *testing.T) {
	type digest struct {
		Shape  []int
		SHA256 string
	}
	var expected map[string]struct{ Tensors map[string]digest }
	require.NoError(t, json.Unmarshal(must(os.ReadFile(tinyRun+"expected.json")), &expected))
	require.Len(t, expected, 4)
	for name, want := range expected {
		got := map[string]digest{}
		for name, tensor := range storedTensors(t, freeze(t, load(t, tinyRun+name), t.TempDir())) {
			got[name] = digest{tensor.Shape, sha256Hex(tensor.data)}
		}
		assert.Equal(t, want.Tensors, got, name)
	}
}

func TestIntegerAndBoolTensorsKeepTheirType(t *testing.T) {
	stored := storedTensors(t, freeze(t, load(t, tinyRun+"awkward.pt"), t.TempDir()))
	for name, dtype := range map[string]string{"counter": "I64", "mask": "BOOL", "double": "BF16", "half": "BF16"} {
		assert.Equal(t, dtype, stored[name].DType, name)
	}
}

func TestAFrozenFolderHoldsTheConfigInOrderAndTheTrainingsProgress(t *testing.T) {
	const config = `{
  "model_type": "tiny",
  "eps": 1e-05,
  "theta": 10000.0,
  "id2label": {
    "0": "<é>"
  },
  "sizes": [
    2,
    3
  ],
  "bias": true,
  "pad": null
}
`
	out := t.TempDir()
	dir := freeze(t, load(t, plain), out).Dir
	assert.Equal(t, filepath.Join(out, "step-12"), dir)
	got := files(t, dir)
	assert.Len(t, got, 3)
	assert.Equal(t, config, got["config.json"]) //nolint:testifylint // the order and the layout are the point
	assert.JSONEq(t, `{"step": 12, "processed_tokens": 5000000000, "response_tokens": 70, "training_seconds": 1.5,
		"random_initialization": false}`, got["checkpoint-info.json"])
	assert.Equal(t, map[string]string{"step": "12", "random_initialization": "false", "format": "pt"},
		open(t, filepath.Join(dir, "model.safetensors")).Metadata())
}

func TestMissingFieldsAreNullAndNoConfigMeansNoFile(t *testing.T) {
	c := load(t, tempFile(t, "c.pt", torchFile(pyCheckpoint(oneFloat), make([]byte, 4))))
	got := files(t, freeze(t, c, t.TempDir()).Dir)
	assert.NotContains(t, got, "config.json")
	assert.JSONEq(t, `{"step": 1, "processed_tokens": null, "response_tokens": null, "training_seconds": null,
		"random_initialization": null}`, got["checkpoint-info.json"])
}

func TestAStepWhoseWeightsAreNotWholeKeepsNothingOfThem(t *testing.T) {
	out := t.TempDir()
	dir := freeze(t, loadWith(t, forms+"peft", atStep7), out).Dir
	for _, leftover := range []string{"adapter_model.safetensors", "validation.summary.json", ".model.safetensors.KILLED.tmp"} {
		require.NoError(t, writeFile(dir, leftover, ""))
	}
	assert.Equal(t, files(t, freeze(t, model(7, 1), t.TempDir()).Dir), files(t, freeze(t, model(7, 1), out).Dir))
}

func TestTwoCheckpointsWithOneStepDoNotOverwriteEachOther(t *testing.T) {
	out := t.TempDir()
	dir := freeze(t, model(7, 1), out).Dir
	before := files(t, dir)
	for _, other := range []*checkpoint.Checkpoint{model(7, 2), loadWith(t, forms+"peft", atStep7)} {
		_, err := checkpoint.Freeze(t.Context(), other, out, checkpoint.FreezeOptions{})
		require.ErrorContains(t, err, "step-7 was made from other weights")
	}
	assert.Empty(t, freeze(t, model(7, 1), out).Warnings)
	assert.Equal(t, before, files(t, dir))
}

func TestTheConfigOfAStepThatIsNotScoredCanBePutRight(t *testing.T) {
	out, c := t.TempDir(), model(7, 1)
	freeze(t, c, out)
	c.Config = []byte(`{"a": 1}`)
	assert.Empty(t, freeze(t, c, out).Warnings)
	c.Config = []byte(`{"a": 2}`)
	frozen := freeze(t, c, out)
	assert.Contains(t, frozen.Warnings[0], "the same weights, but another config.json")
	assert.JSONEq(t, `{"a": 2}`, files(t, frozen.Dir)["config.json"])
}

func TestNilArgumentsAndZeroValuesAreErrors(t *testing.T) {
	_, err := checkpoint.Freeze(t.Context(), nil, t.TempDir(), checkpoint.FreezeOptions{})
	require.ErrorContains(t, err, "nil")
	_, err = new(checkpoint.Frozen).Score(t.Context(), must(checkpoint.OpenData(bothSplits(t))), counts(1, 1), checkpoint.ScoreOptions{})
	require.ErrorContains(t, err, "a step from Freeze")
	_, err = new(checkpoint.File).Tensor("w")
	require.ErrorContains(t, err, "not open")
	require.Error(t, checkpoint.Write(nil, nil, nil))
	require.Error(t, checkpoint.Job{}.Report(nil))
}

func TestACheckpointThatIsOverwrittenWhileItIsReadIsRefused(t *testing.T) {
	whole := must(os.ReadFile(tinyRun + "ckpt-400.pt"))
	for name, contents := range map[string][]byte{"begun": whole[:100], "replaced": must(os.ReadFile(tinyRun + "ckpt-600.pt"))} {
		path, out := tempFile(t, "latest.pt", whole), t.TempDir()
		require.NoError(t, os.Chtimes(path, time.Time{}, time.Now().Add(-time.Minute)))
		_, err := checkpoint.Freeze(t.Context(), load(t, path), out, checkpoint.FreezeOptions{
			Progress: func(_, _ int) { require.NoError(t, os.WriteFile(path, contents, 0o600)) },
		})
		require.ErrorContains(t, err, "latest.pt changed while it was read, so it is still being written", name)
		assert.NoDirExists(t, filepath.Join(out, "step-400"), name)
	}
}

func TestAFlippedBitInTheWeightsFailsItsChecksum(t *testing.T) {
	for _, path := range []string{plain, "testdata/equivalent/flat-buffer.pt"} {
		damaged := bytes.Replace(must(os.ReadFile(path)), littleEndian([]float32{3, 4}), littleEndian([]float32{3, -4}), 1)
		_, err := checkpoint.Freeze(t.Context(), load(t, tempFile(t, "c.pt", damaged)), t.TempDir(), checkpoint.FreezeOptions{})
		require.ErrorContains(t, err, `"data/0" fails its checksum`)
	}
}

func TestCancellingAFreezeLeavesNoFile(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	out := t.TempDir()
	_, err := checkpoint.Freeze(ctx, load(t, plain), out, checkpoint.FreezeOptions{Progress: func(_, _ int) { cancel() }})
	require.ErrorIs(t, err, context.Canceled)
	assert.NoDirExists(t, filepath.Join(out, "step-12"))
}

// BenchmarkFreeze freezes the same 256 MiB, saved as one matrix, as its transpose, and as a view of each column.
func BenchmarkFreeze(b *testing.B) {
	const rows, width = 1 << 18, 256
	storage := littleEndian(counting(rows * width))
	view := func(offset int, shape, strides []int) string {
		return pyView("Float", rows*width, offset, shape, strides)
	}
	var columns []string
	for i := range width {
		columns = append(columns, fmt.Sprint(i), view(i, []int{rows}, []int{width}))
	}
	for name, entries := range map[string][]string{
		"contiguous": {"w", view(0, []int{rows, width}, []int{width, 1})},
		"transposed": {"w", view(0, []int{width, rows}, []int{1, width})},
		"columns":    columns,
	} {
		b.Run(name, func(b *testing.B) {
			path := tempFile(b, "c.pt", torchFile(pyDict("step", pyInt(1), "model", pyDict(entries...))+".", storage))
			for b.Loop() {
				must(checkpoint.Freeze(b.Context(), load(b, path), b.TempDir(), checkpoint.FreezeOptions{}))
			}
		})
	}
}
