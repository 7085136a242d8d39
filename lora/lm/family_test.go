package lm_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/internal/device"
	"github.com/assay/assay/lora/internal/lmtest"
	"github.com/assay/assay/lora/lm"
)

func TestEveryFamilyProbesTrainsGeneratesAndSteersAsPyTorchDoes(t *testing.T) {
	for name, opts := range map[string]lm.Options{
		"in one batch":                  {Threads: 1},
		"in small batches, recomputing": {Device: withLimits(t, device.Limits{Tokens: 40, Bytes: 1})},
	} {
		t.Run(name, func(t *testing.T) { lmtest.CheckFamilies(t, opts) })
	}
}

func TestAConfigThatTransformersSavedAgainGivesTheSameModel(t *testing.T) {
	for _, f := range lmtest.Families(t) {
		resaved := lmtest.Family(t.TempDir())
		require.NoError(t, os.CopyFS(string(resaved), os.DirFS(string(f))))
		require.NoError(t, os.Rename(resaved.Path("resaved.json"), resaved.Path("config.json")))

		var logits [2][][]float32
		for i, f := range []lmtest.Family{f, resaved} {
			model, adapter := f.Load(t, lm.Options{Threads: 1})
			unknown := slices.DeleteFunc(model.Warnings(), func(w string) bool { return strings.Contains(w, "long_factor") })
			assert.Empty(t, unknown, f)
			var err error
			logits[i], err = model.With(adapter).Logits(t.Context(), lmtest.Samples(t)[0].IDs)
			require.NoError(t, err)
		}
		assert.Equal(t, logits[0], logits[1], filepath.Base(string(f)))
	}
}
