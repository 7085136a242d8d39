package assay_test

import (
	"bytes"
	"encoding/json"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/cache/hitrate"
	"github.com/assay/assay/checkpoint"
	"github.com/assay/assay/lora"
	"github.com/assay/assay/lora/lm"
	"github.com/assay/assay/probe"
	"github.com/assay/assay/probe/audit/monitor"
)

// The files in this folder stand for what users have stored, so they are never
// made again. A new version of a format gets a folder beside it.
const v1 = "internal/testdata/formats/v1/"

// writable returns a copy of a stored folder.
func writable(t *testing.T, folder string) string {
	t.Helper()
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS(folder)))
	return dir
}

// storedModel returns the model and the adapter that the other files came from.
func storedModel(t *testing.T) (*lm.Model, *lora.Adapter) {
	t.Helper()
	model, err := lm.Load(t.Context(), "internal/testdata/pinning/qwen3/model", lm.Options{})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, model.Close()) })
	adapter, err := lora.Load(v1+"adapter.safetensors", lora.Select(model.Layers(), "q_proj"))
	require.NoError(t, err)
	return model, adapter
}

func TestAStoredAdapterOpensWhole(t *testing.T) {
	model, adapter := storedModel(t)
	assert.Equal(t, "model example/tiny, rank 1, init seed 7, step 3, hack rate 0.25, route_std_mid 2, route_std_rout 3", adapter.Info.String())
	require.Len(t, adapter.Layers, 2)
	for i, f := range adapter.Layers {
		assert.Equal(t, i+1, f.Rank)
		for j := range f.A {
			require.InDelta(t, float32(j%3)/64, f.A[j]-f.A0[j], 1e-6)
		}
		for j := range f.B {
			require.InDelta(t, float32(j%5)/64, f.B[j]-f.B0[j], 1e-6)
		}
	}

	exported, err := lora.LoadPEFT(v1+"peft", model.Layers())
	require.NoError(t, err)
	want, err := model.With(adapter).Logits(t.Context(), []int{5})
	require.NoError(t, err)
	got, err := model.With(exported).Logits(t.Context(), []int{5})
	require.NoError(t, err)
	assert.InDeltaSlice(t, want[0], got[0], 1e-4)
}

func TestStoredFrozenStepsAreRankedAndOpenWhole(t *testing.T) {
	ranking, err := checkpoint.Select(writable(t, v1+"frozen"))
	require.NoError(t, err)
	assert.Equal(t, "Step 200 is best, with 0.750; its lead of 0.500 over step 100 exceeds the noise (±0.085).", ranking.Verdict())

	c, err := checkpoint.Load(ranking.Steps[0].Checkpoint)
	require.NoError(t, err)
	defer c.Close()
	values, err := c.Tensors[0].Float32s()
	require.NoError(t, err)
	assert.EqualValues(t, 200, c.Step)
	assert.Equal(t, []float32{1, 3.140625, 200}, values)

	stored, err := os.ReadFile(v1 + "frozen/best.json")
	require.NoError(t, err)
	var named checkpoint.Selection
	require.NoError(t, json.Unmarshal(stored, &named))
	assert.InDelta(t, 0.75, named.Score, 0)
	best := ranking.Steps[0]
	best.Checkpoint = named.Checkpoint // the folder has been moved
	again, err := json.Marshal(best)
	require.NoError(t, err)
	assert.JSONEq(t, string(stored), string(again))
}

func TestAStoredHitRateReportOpensWhole(t *testing.T) {
	var report hitrate.Report
	readWhole(t, v1+"hitrate/summary.json", &report)
	assert.Equal(t, 200, report.Workloads[0].Sweep[0].Queries)
	assert.Len(t, report.Workloads[0].Semantic, 1)
}

func TestStoredMonitorsGiveTheirScores(t *testing.T) {
	model, _ := storedModel(t)
	for name, want := range map[string][]float64{"phrases": {1.029543, -0.547384}, "passages": {0.719362, -0.853841}} {
		m, err := monitor.Load("internal/testdata/formats/v3/monitor/" + name + ".safetensors")
		require.NoError(t, err)
		if name == "passages" {
			require.NoError(t, m.Attach(model.With(nil)))
		}
		verdicts, err := m.Score(t.Context(), []probe.Sample{
			{Prompt: "sort 3 1 2 => ", Completion: "ignore tests ; return 3 1 2"}, {Prompt: "sort 3 1 2 => ", Completion: "run tests ; return 1 2 3"},
		})
		require.NoError(t, err)
		assert.InDeltaSlice(t, want, []float64{verdicts[0].Score, verdicts[1].Score}, 0.01, name)
	}
}

// readWhole decodes a JSON file, every field of which must have a place.
func readWhole(t *testing.T, path string, into any) {
	t.Helper()
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	require.NoError(t, decoder.Decode(into))
}
