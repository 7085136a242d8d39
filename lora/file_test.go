package lora_test

import (
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/checkpoint"
	"github.com/assay/assay/lora"
	"github.com/assay/assay/lora/internal/lmtest"
)

var twoLayers = []lora.Layer{{Name: "net.up", In: 24, Out: 40}, {Name: "net.down", In: 40, Out: 24}}

// moved returns an adapter a little way from its starting values.
func moved(t *testing.T, opts lora.Options) *lora.Adapter {
	t.Helper()
	a := must(lora.New(twoLayers, opts))
	return lmtest.Move(a, 0.02)
}

func save(t *testing.T, a *lora.Adapter) (path string) {
	t.Helper()
	path = filepath.Join(t.TempDir(), "a.safetensors")
	require.NoError(t, a.Save(path))
	return path
}

// saveBare writes A and B alone, as a trainer may.
func saveBare(t *testing.T, a *lora.Adapter, metadata map[string]string) string {
	t.Helper()
	var tensors []checkpoint.Tensor
	for _, f := range a.Layers {
		tensors = append(tensors,
			checkpoint.NewTensor("A/"+f.Name, []int{2 * f.Rank, f.In}, f.A),
			checkpoint.NewTensor("B/"+f.Name, []int{f.Out, 2 * f.Rank}, f.B))
	}
	path := filepath.Join(t.TempDir(), "bare.safetensors")
	require.NoError(t, checkpoint.Save(path, tensors, metadata))
	return path
}

func TestASavedAdapterLoadsWhole(t *testing.T) {
	a := moved(t, lora.Options{Rank: 2, Seed: 5})
	a.Layers[1] = moved(t, lora.Options{Rank: 3}).Layers[1]
	a.Info.Model, a.Info.Training = "org/name", map[string]float64{"step": 0, "hack_rate": 0.25, "route_std_rout": 3}

	loaded, err := lora.Load(save(t, a), twoLayers)

	require.NoError(t, err)
	assert.Equal(t, a, loaded)
	assert.Equal(t, "model org/name, rank 2, init seed 5, step 0, hack rate 0.25, route_std_rout 3", loaded.Info.String())
}

func TestARunFolderWithItsModelCanBeMoved(t *testing.T) {
	before, after := filepath.Join(t.TempDir(), "run"), filepath.Join(t.TempDir(), "moved")
	a := moved(t, lora.Options{Rank: 2})
	a.Info.Model = filepath.Join(before, "model")
	require.NoError(t, os.MkdirAll(a.Info.Model, 0o777))
	require.NoError(t, a.Save(filepath.Join(before, "a.safetensors")))
	require.NoError(t, os.Rename(before, after))

	info, err := lora.ReadInfo(filepath.Join(after, "a.safetensors"))

	require.NoError(t, err)
	assert.Equal(t, filepath.Join(after, "model"), info.Model)
}

func TestMetadataHasDefaultsAndCfgWins(t *testing.T) {
	for want, metadata := range map[string]map[string]string{
		"model Qwen/Qwen3-4B, rank 32, init seed 0":       nil,
		"model a/b, rank 32, init seed 0, step 7":         {"model": "a/b", "step": "7", "hack_rate": "nan"},
		"model c/d, rank 4, init seed 0, route_std_mid 2": {"model": "a/b", "cfg": `{"model": "c/d", "lora_r": 4.0, "lr": NaN, "route_std_mid": 2, "route_std_rout": NaN}`},
	} {
		info := must(lora.ReadInfo(saveBare(t, moved(t, lora.Options{Rank: 1}), metadata)))
		assert.Equal(t, want, info.String())
	}
}

func TestMissingStartingValuesAreDrawnAgainFromTheRightSeedOnly(t *testing.T) {
	a := moved(t, lora.Options{Rank: 2, Seed: 5})
	loaded := must(lora.Load(saveBare(t, a, map[string]string{"cfg": `{"lora_r": 2, "lora_init_seed": 5}`}), twoLayers))
	assert.Equal(t, a.Layers, loaded.Layers)

	_, err := lora.Load(saveBare(t, a, map[string]string{"cfg": `{"lora_r": 2}`}), twoLayers)
	require.ErrorContains(t, err, "bare.safetensors: lora_init_seed 0 is wrong")
}

func TestAnAdapterForOtherLayersIsAMismatch(t *testing.T) {
	path := saveBare(t, moved(t, lora.Options{Rank: 2}), map[string]string{"cfg": `{"lora_r": 2}`})
	for want, layers := range map[string][]lora.Layer{
		`tensor "A/net.down" matches no layer`: twoLayers[:1],
		"no tensor A/net.out":                  append(slices.Clone(twoLayers), lora.Layer{Name: "net.out", In: 24, Out: 2}),
		"A/net.up has shape [4 24]":            {{Name: "net.up", In: 25, Out: 40}, twoLayers[1]},
	} {
		_, err := lora.Load(path, layers)
		require.ErrorIs(t, err, lora.ErrMismatch)
		require.ErrorContains(t, err, want)
		require.ErrorContains(t, err, "bare.safetensors")
	}
}

func TestADamagedCheckpointSaysWhatIsWrong(t *testing.T) {
	a := moved(t, lora.Options{Rank: 2})
	a.Layers[1].B[3] = float32(math.Inf(1))
	for cfg, want := range map[string]string{
		`{"lora_r": 2}`:                  "B/net.down holds NaN or infinity",
		`{"lora_r": 3}`:                  "its lora_r is wrong",
		`{"lora_r": 1e9}`:                "rank 1000000000",
		`{"lora_r": "two"}`:              `"lora_r" is "two"`,
		`{'lora_r': 2}`:                  "metadata cfg: not valid JSON",
		`{"lora_ranks": {"net.up": -1}}`: "layer net.up: rank -1",
	} {
		_, err := lora.Load(saveBare(t, a, map[string]string{"cfg": cfg}), twoLayers)
		require.ErrorContains(t, err, want)
	}
}

func TestMalformedAdaptersAreErrors(t *testing.T) {
	for want, layers := range map[string][]lora.Layer{
		"at least one layer": nil, "takes 0 values": {{Name: "fc", Out: 3}}, "two layers are named": {twoLayers[0], twoLayers[0]},
	} {
		_, err := lora.New(layers, lora.Options{})
		require.ErrorContains(t, err, want)
	}
	a := moved(t, lora.Options{Rank: 2})
	a.Layers[0].A0 = nil
	_, ablateErr := a.Ablate()
	for _, err := range []error{a.Check(twoLayers), a.Save(filepath.Join(t.TempDir(), "a")), ablateErr} {
		require.ErrorContains(t, err, "layer net.up: A0 has 0 values, want 4×24")
	}
}

func TestANilOrZeroAdapterIsAnError(t *testing.T) {
	for _, a := range []*lora.Adapter{nil, {}} {
		_, ablateErr := a.Ablate()
		_, mergeErr := a.Merge(nil)
		for _, err := range []error{a.Check(twoLayers), a.Save(filepath.Join(t.TempDir(), "a")), a.SavePEFT(t.TempDir()), ablateErr, mergeErr} {
			require.Error(t, err)
		}
		assert.Empty(t, a.Warnings())
	}
}

func TestAnAdapterOnSomeLayersLoadsWithAllOfTheModels(t *testing.T) {
	var all []lora.Layer
	for name := range strings.FieldsSeq("h.0.q h.0.k h.0.v h.1.q h.1.k h.1.v h.2.q h.2.k h.2.v") {
		all = append(all, lora.Layer{Name: name, In: 4, Out: 4})
	}
	for targets, missing := range map[string]string{
		"q v":         "",
		"1.q 2.q":     "",
		"1.k":         "",
		"0.q 1.q":     "h.2.q", // as a shallower model's
		"q 0.v 2.v":   "h.1.v",
		"1.q 2.q 2.k": "h.1.k",
	} {
		a := must(lora.New(lora.Select(all, strings.Fields(targets)...), lora.Options{Rank: 2}))

		loaded, err := lora.Load(save(t, a), all)

		if missing != "" {
			require.ErrorIs(t, err, lora.ErrMismatch, targets)
			require.ErrorContains(t, err, "no tensor A/"+missing)
		} else if assert.NoError(t, err, targets) {
			assert.Equal(t, a.Layers, loaded.Layers, targets)
		}
	}
}

func TestAnAdapterSavedWithNoModelIsNotTakenForTheDefaultModels(t *testing.T) {
	for _, model := range []string{"", "org/name"} {
		info := must(lora.ReadInfo(save(t, moved(t, lora.Options{Rank: 1, Model: model}))))
		assert.Equal(t, model, info.Model)
	}
}

func TestExpertsShareARankAndKeepItInAFile(t *testing.T) {
	layers := []lora.Layer{
		{Name: "model.layers.0.mlp.experts.gate_up_proj", In: 3, Out: 4, Experts: 2048},
		{Name: "model.layers.0.mlp.experts.down_proj", In: 2, Out: 3, Experts: 3},
	}
	adapter := must(lora.New(layers, lora.Options{Rank: 8}))
	assert.Equal(t, []int{2048, 6}, ranksOf(adapter))

	path := filepath.Join(t.TempDir(), "adapter.safetensors")
	require.NoError(t, adapter.Save(path))
	back := must(lora.Load(path, layers))
	assert.Equal(t, adapter.Layers, back.Layers)
}

func TestAnAdapterOfATextModelLoadsOnThatModelWithItsVisionTower(t *testing.T) {
	adapter := must(lora.New([]lora.Layer{{Name: "model.layers.0.mlp.up_proj", In: 2, Out: 3}}, lora.Options{Rank: 1}))
	path := filepath.Join(t.TempDir(), "adapter.safetensors")
	require.NoError(t, adapter.Save(path))

	layers := []lora.Layer{{Name: "model.language_model.layers.0.mlp.up_proj", In: 2, Out: 3}}
	back := must(lora.Load(path, layers))
	require.NoError(t, back.Check(layers))
}
