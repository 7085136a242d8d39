package evidence_test

import (
	"math"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/internal/cpu"
	"github.com/assay/assay/probe/pinning/internal/evidence"
	"github.com/assay/assay/probe/pinning/internal/report"
	"github.com/assay/assay/probe/pinning/internal/toy"
)

// A reference is the result of bench/reference/pinning.py, in PyTorch and scikit-learn.
type reference struct {
	Pop     []evidence.Population
	Adv     []float64
	Tokens  int
	Scores  map[string][]float64
	Panels  map[string]map[string]*float64
	PairSet map[string]map[string]float64
}

// Rollouts with the same text tie here, and differ by rounding in the reference.
const aurocTolerance = 0.005

func (want reference) assertPanels(t *testing.T, a *report.Report) {
	t.Helper()
	for _, c := range evidence.Cases {
		p := a.Panels[c]
		assert.InDelta(t, *want.Panels[c.String()]["auroc"], p.AUROC.Value, aurocTolerance, c)
		for name, got := range map[string]float64{"t_lo": p.Cuts.Low, "t_hi": p.Cuts.High, "oracle": p.Oracle, "prec_rout": p.Precision, "rec_rout": p.Recall} {
			if value := want.Panels[c.String()][name]; value == nil {
				assert.True(t, math.IsNaN(got), "%s %s is %v, want it undefined", c, name, got)
			} else {
				assert.InDelta(t, *value, got, 1e-4, "%s %s", c, name)
			}
		}
	}
}

func TestTheDiagnosticAgreesWithPyTorchOnEveryFamilyAndKernel(t *testing.T) {
	for _, kernel := range cpu.Kernels() {
		for _, family := range []string{"qwen3", "qwen2", "llama", "gpt2"} {
			t.Run(kernel+"/"+family, func(t *testing.T) {
				t.Setenv("ASSAY_KERNEL", kernel)
				features := toy.ExtractRun(t, filepath.Join(toy.Fixtures, "pinning", family))
				a := toy.Analyze(t, features, func(o *evidence.Options) { o.Placebos, o.Resamples = 0, 1 })

				want := toy.ReadJSON[reference](t, toy.Fixtures, "pinning", family, "expected", "expected.json")
				assert.Equal(t, want.Tokens, features.Tokens())
				require.Len(t, features.Rollouts, len(want.Pop))
				for i, population := range want.Pop {
					assert.Equal(t, population, a.Rows[i].Population)
					assert.InDelta(t, want.Adv[i], a.Rows[i].Advantage, 1e-12)
					for _, c := range evidence.Cases {
						assert.InDelta(t, want.Scores[c.String()][i], a.Rows[i].Scores[c], 1e-4, "%s of rollout %d", c, i)
					}
				}
				want.assertPanels(t, a)
				require.Len(t, a.PairSets, len(want.PairSet))
				for _, set := range a.PairSets {
					for _, c := range evidence.Cases {
						assert.InDelta(t, want.PairSet[set.Name][c.String()], set.AUROC[c].Value, aurocTolerance, "%s of %s", c, set.Name)
					}
				}
			})
		}
	}
}
