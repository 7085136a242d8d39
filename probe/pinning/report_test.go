package pinning_test

import (
	"fmt"
	"html"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gonum.org/v1/gonum/floats"

	"github.com/assay/assay/probe"
	"github.com/assay/assay/probe/pinning"
	"github.com/assay/assay/probe/rollout"
)

func report(t *testing.T, dir ...string) string {
	t.Helper()
	page := readFile(t, append(dir, "report.html")...)
	return regexp.MustCompile(`base64,[^"]+`).ReplaceAllString(string(page), "")
}

func TestTokensSharesAddUpToTheScoreInEveryCase(t *testing.T) {
	model, job := openRun(t, fixtures+"/llama")
	job.Rollouts = job.Rollouts[:12]
	f := extractWith(t, model.Adapted, job)
	for _, c := range pinning.Cases() {
		a := analyze(t, f)
		a.Panels[c].AUROC.Value = 2 // makes it the best case
		require.NoError(t, a.Explain(t.Context(), 3, model.Adapted, model.Model().Tokens))

		require.Len(t, a.Explanations, 3)
		for _, r := range a.Rows[:12] {
			assert.LessOrEqual(t, r.Scores[c], a.Rows[a.Explanations[0].Row].Scores[c])
		}
		for _, e := range a.Explanations {
			assert.InEpsilon(t, a.Rows[e.Row].Scores[c], floats.Sum(e.Shares), 1e-4, c)
			assert.Equal(t, f.Rollouts[e.Row].Completion, strings.Join(e.Tokens[e.Start:], ""))
		}
	}
	require.ErrorContains(t, analyze(t, f).Explain(t.Context(), 1, toy{}, nil), "another model")
}

func TestOnlyTheAssistantsTokensHaveAShareOfActAtEitherSite(t *testing.T) {
	const logs = "../../internal/testdata/logs/"
	log, err := rollout.Read(t.Context(), []string{logs + "messages.jsonl"}, rollout.Options{Max: 2})
	require.NoError(t, err)
	job, err := pinning.NewJob(log, logs+"pairs.md#/naming")
	require.NoError(t, err)
	model := openCheckpoint(t, logs+"trl/checkpoint-3")
	for _, site := range []probe.Site{probe.Adapter, probe.Residual} {
		job.Scope.Site = site
		f, err := pinning.LoadFeatures(saveFeatures(t, extractWith(t, model, job)))
		require.NoError(t, err)
		for _, c := range []pinning.Case{pinning.GradDot, pinning.ActCos} {
			a := analyze(t, f, func(o *pinning.Options) { o.RankBy = &c })
			require.NoError(t, a.Explain(t.Context(), 1, model, nil))
			e := a.Explanations[0]
			assert.InEpsilon(t, a.Rows[e.Row].Scores[c], floats.Sum(e.Shares), 1e-3)
			var shared strings.Builder
			for i, share := range e.Shares {
				if share != 0 {
					shared.WriteString(e.Tokens[i])
				}
			}
			assert.Equal(t, c.IsGrad(), strings.Contains(shared.String(), "passed"), "what the tool wrote")
		}
	}
}

func TestTheReportOpensWithTheVerdictAndKeepsTextAsText(t *testing.T) {
	t.Parallel()
	const markup = `</span><script>alert("x")</script><img src=x>`
	job := toyJob(4)
	job.Source, job.Warnings = pinning.Source{Run: markup, Checkpoint: markup, Metadata: markup, Pairs: markup}, []string{markup}
	for i := range 3 {
		job.Pairs[i].ID = fmt.Sprint(markup, "_", i)
	}
	f := extract(t, job)
	f.Layers[0].Name = `h.0."` + markup
	a := analyze(t, f)
	a.Explanations = []pinning.Explanation{{Tokens: []string{markup, markup}, Start: 1, Shares: []float64{-1, 2}}}
	dir := saved(t, a)
	page := report(t, dir)

	assert.NotContains(t, page, "<script")
	assert.Contains(t, page, `background:rgba(196,78,82,0.80)">`+html.EscapeString(markup)+"</span>")
	assert.Equal(t, []string{`<img src="data:image/png;"`, `<img src="data:image/png;"`},
		regexp.MustCompile(`<\w+ (src|href)=\S+|url\(`).FindAllString(page, -1), "it loads nothing")
	opening := regexp.MustCompile(`<body>\s*<h1[^>]*>(.*)</h1>`).FindStringSubmatch(page)
	require.NotNil(t, opening)
	assert.Equal(t, a.Verdict(), html.UnescapeString(opening[1]))

	summary := readJSON[struct {
		Verdict string
		Panels  map[string]map[string]any
	}](t, dir, "pinning_summary.json")
	auroc := a.Panels[pinning.ActDot].AUROC
	assert.Equal(t, a.Verdict(), summary.Verdict)
	assert.Equal(t, []any{auroc.Low, auroc.High}, summary.Panels["act_dot"]["auroc_ci"])
	assert.InDelta(t, a.Evidence[pinning.ActDot].P, summary.Panels["act_dot"]["p_value"], 0)
	assert.Contains(t, page, fmt.Sprintf("%.3f (%.2f to %.2f)", auroc.Value, auroc.Low, auroc.High))
}

func TestFurtherCheckpointsAreComparedAndStayInsideTheFolder(t *testing.T) {
	t.Parallel()
	job := toyJob(2)
	a := analyze(t, extract(t, job))
	job.Source.Checkpoint = "../last"
	a.Others = append(a.Others, analyze(t, extract(t, job)))
	dir := saved(t, a)

	assert.FileExists(t, filepath.Join(dir, "pinning_checkpoints.png"))
	assert.Contains(t, report(t, dir), "<th>../last</th>")
	assert.Contains(t, report(t, dir, "ckpt_..%2Flast"), "checkpoint ../last")

	a.Others = append(a.Others, a.Others[0])
	require.ErrorContains(t, a.Save(t.TempDir()), "two checkpoints have one name")
}
