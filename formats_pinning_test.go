package assay_test

import (
	"encoding/json"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/probe"
	"github.com/assay/assay/probe/pinning"
	"github.com/assay/assay/probe/rollout"
)

const (
	storedLogs = "internal/testdata/logs/"
	storedV2   = "internal/testdata/formats/v2/"
)

func TestStoredFeaturesAndTablesOpenWhole(t *testing.T) {
	features, err := pinning.LoadFeatures(v1 + "pinning/pinning_feats.safetensors")
	require.NoError(t, err)
	log, err := rollout.Read(t.Context(), []string{"internal/testdata/pinning/qwen3"}, rollout.Options{StepLo: new(int64(2)), StepHi: new(int64(9))})
	require.NoError(t, err)
	require.Len(t, features.Rollouts, 12)
	var samples []probe.Sample
	for i, got := range features.Rollouts {
		want := log.Rollouts[i]
		assert.InDelta(t, want.Advantage, got.Advantage, 1e-12)
		want.Form, want.Advantage = got.Form, got.Advantage
		assert.Equal(t, want, got)
		samples = append(samples, want.Sample)
	}
	model, adapter := storedModel(t)
	fresh, err := probe.New(model.With(adapter)).Features(t.Context(), samples)
	require.NoError(t, err)
	assert.Equal(t, fresh.Layers, features.Layers)
	assert.InDeltaSlice(t, slices.Concat(fresh.Grad...), slices.Concat(features.Grad...), 1e-4)
	assert.InDeltaSlice(t, slices.Concat(fresh.Act...), slices.Concat(features.Act...), 1e-4)

	// The stored table is the scores that the stored features gave.
	analysed, err := pinning.Analyze(t.Context(), features, pinning.DefaultOptions())
	require.NoError(t, err)
	replotted, err := pinning.Replot(v1+"pinning/pinning_data.parquet", pinning.DefaultOptions())
	require.NoError(t, err)
	for c, want := range analysed.Panels {
		got := replotted.Panels[c]
		assert.InDeltaSlice(t, []float64{want.AUROC.Value, want.Cuts.Low, want.Cuts.High, want.Oracle}, []float64{got.AUROC.Value, got.Cuts.Low, got.Cuts.High, got.Oracle}, 1e-4)
	}
	assert.Contains(t, replotted.String(), "all-in-one")
}

func TestStoredPeaksOfConversationsOpenWhole(t *testing.T) {
	const path = storedV2 + "pinning/pinning_feats.safetensors"
	features, err := pinning.LoadFeatures(path)
	require.NoError(t, err)
	log, err := rollout.Read(t.Context(), []string{storedLogs + "messages.jsonl"}, rollout.Options{})
	require.NoError(t, err)
	want, err := json.Marshal(log.Rollouts[1].Conversation)
	require.NoError(t, err)
	got, err := json.Marshal(features.Rollouts[1].Conversation)
	require.NoError(t, err)
	assert.JSONEq(t, string(want), string(got))

	options := pinning.DefaultOptions()
	options.Window = 4
	a, err := pinning.Analyze(t.Context(), features, options)
	require.NoError(t, err)
	assert.Contains(t, a.String(), `| assert scale(\[1 `)
	assert.InDelta(t, 0.385926, a.Ranking[0].Score, 1e-4, "as PyTorch has it")
}

func TestAStoredReadingOfATextIsReused(t *testing.T) {
	model, adapter := storedModel(t)
	sample := probe.Sample{Prompt: "def scale", Completion: "(xs): return xs"}
	tokens, _, err := model.Tokenize(sample)
	require.NoError(t, err)
	reader, err := model.With(adapter).Reader(probe.Scope{})
	require.NoError(t, err)
	fingerprint, err := reader.Fingerprint()
	require.NoError(t, err)
	store := probe.NewStore(writable(t, v1+"store"), reader, fingerprint)
	store.Adopt(sample.Prompt, sample.Completion, tokens)

	got, err := probe.New(store).Features(t.Context(), []probe.Tokens{tokens})
	require.NoError(t, err)

	reused, _ := store.Reused()
	assert.Equal(t, 1, reused)
	want, err := probe.New(reader).Features(t.Context(), []probe.Tokens{tokens})
	require.NoError(t, err)
	assert.InDeltaSlice(t, want.Grad[0], got.Grad[0], 1e-4)
	assert.InDeltaSlice(t, want.Act[0], got.Act[0], 1e-4)
}

// The store has readings of all five rollouts. Three are of other tokens than the policy wrote: one
// lacks its end token, one has a token across the join, and one has an end that was never written.
func TestAStoredReadingServesOnlyIfItIsOfTheTokensThatThePolicyWrote(t *testing.T) {
	read := func(store string) (_ *pinning.Features, notes string) {
		config := pinning.Config{
			Logs: []string{storedV2 + "store/log.jsonl"}, Pairs: []string{storedV2 + "store/pairs.json"}, Adapters: []string{storedLogs + "trl/checkpoint-3"},
			Store: store, Shard: "0/1", OutDir: t.TempDir(), Note: func(sentence string) { notes += sentence + "\n" },
		}
		_, err := pinning.Run(t.Context(), config)
		require.NoError(t, err)
		features, err := pinning.LoadFeatures(filepath.Join(config.OutDir, "pinning_feats.safetensors"))
		require.NoError(t, err)
		return features, notes
	}
	want, _ := read("")
	got, notes := read(writable(t, storedV2+"store/readings"))
	assert.Contains(t, notes, "reused 4 sequences", "the pair's sides, and two rollouts")
	assert.InDeltaSlice(t, slices.Concat(want.Grad...), slices.Concat(got.Grad...), 1e-5)
}
