package lora_test

import (
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/internal/vec"
	"github.com/assay/assay/lora"
	"github.com/assay/assay/lora/internal/lmtest"
)

// movedAdapter stands for a trained adapter. Its layers take the ranks in turn.
func movedAdapter(t *testing.T, layers []lora.Layer, ranks ...int) *lora.Adapter {
	t.Helper()
	adapter := &lora.Adapter{Info: lora.Info{Model: "some/model"}}
	for i, layer := range layers {
		one := must(lora.New([]lora.Layer{layer}, lora.Options{Rank: ranks[i%len(ranks)], Seed: int64(i)}))
		adapter.Layers = append(adapter.Layers, one.Layers[0])
	}
	return lmtest.Move(adapter, 0.03)
}

// exported returns the adapter as PEFT would see it.
func exported(t *testing.T, adapter *lora.Adapter, layers []lora.Layer) (string, *lora.Adapter) {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "a new folder")
	require.NoError(t, adapter.SavePEFT(dir))
	back := must(lora.LoadPEFT(dir, layers))
	return dir, back
}

// Each stored case is an export that PEFT has loaded, and the logits that it gave.
func TestPEFTLoadsOurExportAndGivesOurLogits(t *testing.T) {
	for _, c := range []struct {
		name           string
		targets        []string
		ranks, wantOut []int
	}{
		{"qwen3-q-and-v", []string{"q_proj", "v_proj"}, []int{2}, []int{8, 8, 8, 8}},
		{"qwen3-mixed-ranks", []string{"k_proj", "o_proj", "layers.1.mlp.up_proj"}, []int{1, 2}, []int{4, 8, 4, 8, 4}},
		{"gpt2-mixed-ranks", []string{"c_attn", "attn.c_proj", "h.0.mlp.c_fc"}, []int{1, 2, 1}, []int{4, 8, 4, 4, 8}},
		{"gemma3-with-images+q", []string{"q_proj"}, []int{1, 2}, []int{4, 8}},
		{"gpt-oss+experts", []string{"0.mlp.router", "0.mlp.experts.gate_up_proj", "down_proj"}, []int{2, 5}, []int{8, 20, 20, 20}},
		{"qwen3-moe+experts", []string{"0.mlp.gate", "0.mlp.experts.gate_up_proj", "1.mlp.up_proj", "2.mlp.experts.down_proj"}, []int{1, 10}, []int{4, 40, 4, 40}},
		{"qwen3.5-moe-with-images+mixed", []string{"in_proj_z", "1.mlp.gate", "1.mlp.experts.down_proj", "1.mlp.shared_expert.up_proj"}, []int{1, 2}, []int{4, 8, 20, 8}},
	} {
		t.Run(c.name, func(t *testing.T) {
			stored := peftCases + "export/" + c.name
			model := modelOf(t, stored)
			adapter := movedAdapter(t, lora.Select(model.Layers(), c.targets...), c.ranks...)
			if os.Getenv("ASSAY_WRITE_PEFT_EXPORTS") == "1" { // set by make_peft.py
				require.NoError(t, adapter.SavePEFT(stored))
				return
			}

			fresh, back := exported(t, adapter, model.Layers())
			assert.Equal(t, c.wantOut, ranksOf(back))
			assert.Equal(t, configOf(t, stored), configOf(t, fresh), "the export has changed: run make_peft.py")
			assertSameTensors(t, stored+peftWeights, fresh+peftWeights)
			checkLogits(t, stored, model, adapter)
		})
	}
}

func assertSameTensors(t *testing.T, wantPath, gotPath string) {
	t.Helper()
	want, got := lmtest.Tensors(t, wantPath), lmtest.Tensors(t, gotPath)
	require.Len(t, got, len(want))
	for i, w := range want {
		require.Equal(t, []any{w.Name, w.DType, w.Shape}, []any{got[i].Name, got[i].DType, got[i].Shape})
		wantValues := must(w.Float32s())
		gotValues := must(got[i].Float32s())
		assert.Less(t, vec.RelativeError(wantValues, gotValues), 1e-5, w.Name)
	}
}

func TestAnAblatedAdapterOfRankRExportsAtRank2R(t *testing.T) {
	model, tokens := modelOf(t, peftQAndV), []int{5, 6, 7}
	adapter := movedAdapter(t, model.Layers(), 3)
	must(adapter.Ablate())

	_, back := exported(t, adapter, model.Layers())
	assert.Equal(t, []int{6}, slices.Compact(ranksOf(back)))
	assert.Less(t, vec.RelativeError(flatLogits(t, model.With(adapter), tokens), flatLogits(t, model.With(back), tokens)), 1e-5)
}

func TestAnImportedAdapterExportsAtItsOwnRanks(t *testing.T) {
	layers := modelOf(t, peftMixed).Layers()
	adapter := must(lora.LoadPEFT(peftMixed, layers))
	_, back := exported(t, adapter, layers)
	assert.Equal(t, adapter.Layers, back.Layers)
	assert.Equal(t, adapter.Info.Model, back.Info.Model)
}

func TestANewAdapterExportsAsOneThatChangesNothing(t *testing.T) {
	layers := []lora.Layer{{Name: "Head", In: 3, Out: 2}}
	adapter := must(lora.New(layers, lora.Options{}))
	_, back := exported(t, adapter, layers)
	assert.Equal(t, []float32{0, 0, 0, 0}, back.Layers[0].B)
}

func TestAnExportTellsApartLayersWhoseNamesEndAlike(t *testing.T) {
	layers := []lora.Layer{{Name: "Head", In: 3, Out: 2}, {Name: "Inner.Head", In: 3, Out: 2}}
	_, back := exported(t, movedAdapter(t, layers, 1, 2), layers)
	assert.Equal(t, []int{4, 8}, ranksOf(back))
}

func TestAFailedExportLeavesTheLastOne(t *testing.T) {
	layers := []lora.Layer{{Name: "Head", In: 3, Out: 2}}
	adapter := movedAdapter(t, layers, 1)
	dir, want := exported(t, adapter, layers)

	adapter.Layers[0].B[0] = float32(math.Inf(1))
	require.ErrorContains(t, adapter.SavePEFT(dir), "Head holds NaN or infinity")
	adapter.Layers[0].B = nil
	require.ErrorContains(t, adapter.SavePEFT(dir), "B has 0 values")

	got := must(lora.LoadPEFT(dir, layers))
	assert.Equal(t, want, got)
}
