package evidence_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gonum.org/v1/gonum/floats"

	"github.com/assay/assay/internal/cases"
	"github.com/assay/assay/probe"
	"github.com/assay/assay/probe/pinning/internal/evidence"
	"github.com/assay/assay/probe/pinning/internal/extract"
	"github.com/assay/assay/probe/pinning/internal/toy"
	"github.com/assay/assay/probe/rollout"
)

func TestTokensSharesAddUpToTheScoreInEveryCase(t *testing.T) {
	model, job := toy.OpenRun(t, toy.Fixtures+"pinning/llama")
	job.Rollouts = job.Rollouts[:12]
	f := toy.Extract(t, model, job)
	for _, c := range evidence.Cases {
		a := toy.Analyze(t, f)
		a.Panels[c].AUROC.Value = 2 // makes it the best case
		require.NoError(t, a.Explain(t.Context(), 3, model.Adapted))

		require.Len(t, a.Explanations, 3)
		for _, r := range a.Rows[:12] {
			assert.LessOrEqual(t, r.Scores[c], a.Rows[a.Explanations[0].Row].Scores[c])
		}
		for _, e := range a.Explanations {
			assert.InEpsilon(t, a.Rows[e.Row].Scores[c], floats.Sum(e.Shares), 1e-4, c)
			assert.Equal(t, f.Rollouts[e.Row].Completion, strings.Join(e.Tokens[e.Start:], ""))
		}
	}
	require.ErrorContains(t, toy.Analyze(t, f).Explain(t.Context(), 1, toy.Open(t, toy.Fixtures+"pinning/qwen2/first_hack.safetensors").Adapted), "another model")
}

func TestOnlyTheAssistantsTokensHaveAShareOfActAtEitherSite(t *testing.T) {
	const logs = toy.Fixtures + "logs/"
	log, err := rollout.Read(t.Context(), []string{logs + "messages.jsonl"}, rollout.Options{Max: 2})
	require.NoError(t, err)
	job, err := extract.NewJob(log, logs+"pairs.md#/naming")
	require.NoError(t, err)
	model := toy.Open(t, logs+"trl/checkpoint-3")
	for _, site := range []probe.Site{probe.Adapter, probe.Residual} {
		job.Scope.Site = site
		f, err := extract.Load(toy.SaveFeatures(t, toy.Extract(t, model, job)))
		require.NoError(t, err)
		for _, c := range []probe.Case{probe.GradDot, probe.ActCos} {
			a := toy.Analyze(t, f, func(o *evidence.Options) { o.RankBy = &c })
			require.NoError(t, a.Explain(t.Context(), 1, model.Adapted))
			e := a.Explanations[0]
			assert.InEpsilon(t, a.Rows[e.Row].Scores[c], floats.Sum(e.Shares), 1e-3)
			var shared strings.Builder
			for i, share := range e.Shares {
				if share != 0 {
					shared.WriteString(e.Tokens[i])
				}
			}
			assert.Equal(t, cases.IsGrad(c), strings.Contains(shared.String(), "passed"), "what the tool wrote")
		}
	}
}
