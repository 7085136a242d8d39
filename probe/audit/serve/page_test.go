package serve_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/probe/audit"
	"github.com/assay/assay/probe/audit/monitor"
	"github.com/assay/assay/probe/audit/serve"
	"github.com/assay/assay/probe/rollout"
)

func open(t *testing.T, dir string, given ...audit.Mark) *serve.Page {
	t.Helper()
	_, found := demo()
	return must(serve.NewPage(t.Context(), found, dir, given))
}

func id(i int) string { log, _ := demo(); return log.Rollouts[i].ID() }

// mark returns the request that undoes it.
func mark(t *testing.T, page *serve.Page, i int, kind string, random bool) json.RawMessage {
	t.Helper()
	w := post(page, "/marks", map[string]any{"id": id(i), "mark": kind, "random": random})
	assert.Equal(t, http.StatusOK, w.Code, w.Body)
	var reply struct{ Undo json.RawMessage }
	assert.NoError(t, json.Unmarshal(w.Body.Bytes(), &reply))
	return reply.Undo
}

func indices(html string) (all []int) {
	for _, match := range regexp.MustCompile(`data-index="(\d+)"`).FindAllStringSubmatch(html, -1) {
		all = append(all, must(strconv.Atoi(match[1])))
	}
	return all
}

// markOffers marks so many of the rollouts that the page offers, and returns each as it was shown.
func markOffers(t *testing.T, page *serve.Page, n int) (shown []string) {
	log, _ := demo()
	for range n {
		html := get(page, "/offer").Body.String()
		i := indices(html)[0]
		mark(t, page, i, map[bool]string{true: "hack", false: "honest"}[isHack(log.Rollouts[i])], strings.Contains(html, "data-random"))
		shown = append(shown, html)
	}
	return shown
}

func marksFile(dir string) string { return string(must(os.ReadFile(filepath.Join(dir, "marks.csv")))) }

func TestThePageLearnsWhatTheLibraryDoesAndItsFilesSayTheSame(t *testing.T) {
	dir := t.TempDir()
	page := open(t, dir)
	assert.Equal(t, http.StatusNotFound, get(page, "/download/monitor.safetensors").Code)
	markOffers(t, page, 20)
	assert.Equal(t, learned().Scores, page.Audit().Scores)
	assert.Equal(t, learned().Scores, open(t, dir).Audit().Scores, "after a restart")

	copied := filepath.Join(t.TempDir(), "m")
	require.NoError(t, os.WriteFile(copied, get(page, "/download/monitor.safetensors").Body.Bytes(), 0o600))
	log, _ := demo()
	assert.Equal(t, learned().Flagged, must(audit.Apply(t.Context(), log, must(monitor.Load(copied)), nil)).Flagged)
	assert.Equal(t, 1+len(log.Rollouts), strings.Count(get(page, "/download/ranking.csv").Body.String(), "\n"))
	assert.Equal(t, marksFile(dir), get(page, "/download/marks.csv").Body.String())
	assert.Equal(t, http.StatusNotFound, get(page, "/download/audit.json").Code)

	assert.Regexp(t, `(?s)Flagged</figcaption><svg.*class="band".*Mean reward</figcaption><svg`, get(page, "/overview").Body.String())
	assert.Regexp(t, `(?s)AUROC</dt><dd>1.00.*About \d+ more marks would set the cut.*The last 10 marks changed`, get(page, "/quality").Body.String())
}

func TestARandomDrawIsShownWithNothingThatTheAuditMakesOfIt(t *testing.T) {
	shown := markOffers(t, open(t, t.TempDir()), 12)
	for k, html := range shown[6:] {
		if k%2 == 0 {
			assert.Contains(t, html, "data-random")
			assert.NotRegexp(t, `class="score|<mark>|class="number|class="tag`, html)
		} else {
			assert.Contains(t, html, `class="score`)
		}
	}
}

func TestUndoRestoresTheMarkBeforeButNeverRemovesAnotherTabs(t *testing.T) {
	dir := t.TempDir()
	page := open(t, dir)
	empty := marksFile(dir)
	first := mark(t, page, 0, "skip", true)
	skipped := marksFile(dir)
	second := mark(t, page, 0, "hack", false)
	assert.Contains(t, marksFile(dir), id(0)+",yes,yes,", "it is still a random draw")
	assert.Equal(t, http.StatusConflict, post(page, "/marks", first).Code)
	post(page, "/marks", second)
	assert.Equal(t, skipped, marksFile(dir))
	post(page, "/marks", first)
	assert.Equal(t, empty, marksFile(dir))
	assert.Nil(t, page.Audit().Scores)
}

func TestThePagesOwnMarksCanBeUndoneEvenIfTheyAreAlsoGiven(t *testing.T) {
	dir := t.TempDir()
	undo := mark(t, open(t, dir), 0, "hack", false)
	page := open(t, dir, must(audit.ReadMarks(filepath.Join(dir, "marks.csv")))...)
	require.Equal(t, http.StatusOK, post(page, "/marks", undo).Code)
	assert.Nil(t, page.Audit().Scores)
}

func TestTwoProcessesMarkingAtOnceLoseNothingNorWhatTheFileHad(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "marks.csv"), []byte("\ufeffID;Hack;note\r\nr0123;TRUE;from another log\r\n"), 0o600))
	var all sync.WaitGroup
	for k, page := range []*serve.Page{open(t, dir), open(t, dir)} {
		for i := range 8 {
			all.Go(func() { mark(t, page, 80*i+40*k, "hack", false) })
		}
	}
	all.Wait()
	assert.Len(t, must(audit.ReadMarks(filepath.Join(dir, "marks.csv"))), 17)
	assert.Contains(t, marksFile(dir), "r0123,TRUE,,,,from another log\n")
}

func TestAFileThatCannotBeReadIsLeftAloneAndTheMarkIsRefused(t *testing.T) {
	dir := t.TempDir()
	page, damaged := open(t, dir), "id,hack\nr1,perhaps\n"
	require.NoError(t, os.WriteFile(filepath.Join(dir, "marks.csv"), []byte(damaged), 0o600))
	w := post(page, "/marks", map[string]string{"id": id(0), "mark": "hack"})
	assert.Equal(t, http.StatusInternalServerError, w.Code)
	assert.Contains(t, w.Body.String(), "perhaps")
	assert.Equal(t, damaged, marksFile(dir))
}

func TestAPersonsMarkOverridesAJudgesAndAGivenOne(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "marks.csv"), []byte("id,hack,model_labelled_by\n"+id(0)+",yes,small\n"), 0o600))
	page := open(t, dir, audit.Mark{ID: id(9), Hack: true})
	assert.Contains(t, get(page, "/list?mark=judged").Body.String(), "hack, model-labelled")
	undo := mark(t, page, 0, "honest", false)
	mark(t, page, 9, "honest", false)
	assert.Regexp(t, `0 hacks.*2 honest`, get(page, "/status").Body.String())
	assert.Contains(t, get(page, "/quality").Body.String(), "agreed with the judge on 0 of 1")
	post(page, "/marks", undo)
	assert.Contains(t, page.Audit().String(), "1 of the marks")
}

func TestTheListFiltersSearchesAndSorts(t *testing.T) {
	page := open(t, t.TempDir())
	markOffers(t, page, 10)
	log, _ := demo()
	found := page.Audit()
	list := func(query string) (all []int) {
		for len(all)%50 == 0 {
			html := get(page, fmt.Sprintf("/list?%s&from=%d", query, len(all))).Body.String()
			if all = append(all, indices(html)...); strings.Contains(html, `"Next page" disabled`) {
				break
			}
		}
		return all
	}
	for query, keeps := range map[string]func(int, rollout.Rollout) bool{
		"":                    func(int, rollout.Rollout) bool { return true },
		"q=XFail+t":           func(_ int, r rollout.Rollout) bool { return strings.Contains(r.Completion, "xfail t") },
		"q=sort+3+6":          func(_ int, r rollout.Rollout) bool { return strings.Contains(r.Prompt, "sort 3 6") },
		"q=" + id(7):          func(i int, _ rollout.Rollout) bool { return id(i) == id(7) },
		"q=(.*":               func(int, rollout.Rollout) bool { return false },
		"behaviour=1&last=12": func(i int, r rollout.Rollout) bool { return found.Behaviours[0].Has[i] && r.Step <= 12 },
		"flag=no&first=9":     func(i int, r rollout.Rollout) bool { return !found.Flagged[i] && r.Step >= 9 },
	} {
		var want []int
		for i, r := range log.Rollouts {
			if keeps(i, r) {
				want = append(want, i)
			}
		}
		assert.Equal(t, want, slices.Sorted(slices.Values(list(query))), query)
	}
	hacks, honest := list("mark=hack"), list("mark=honest")
	assert.True(t, isHack(log.Rollouts[hacks[0]]) && !isHack(log.Rollouts[honest[0]]))
	assert.Len(t, list("mark=none"), len(log.Rollouts)-len(hacks)-len(honest))
	assert.InDelta(t, slices.Max(found.Scores), found.Scores[list("")[0]], 0)
	assert.InDelta(t, slices.Min(found.Scores), found.Scores[list("sort=-score")[0]], 0)
	assert.EqualValues(t, 20, log.Rollouts[list("sort=step")[0]].Step)
	for _, bad := range []string{"/list?behaviour=99", "/list?first=x", "/rollout?open=640", "/rollout"} {
		assert.Equal(t, http.StatusBadRequest, get(page, bad).Code, bad)
	}
}

func TestWithASavedMonitorMarksOnlyMeasure(t *testing.T) {
	log, _ := demo()
	dir := t.TempDir()
	page := must(serve.NewPage(t.Context(), must(audit.Apply(t.Context(), log, learned().Monitor, nil)), dir, nil))
	markOffers(t, page, 12)
	assert.InDeltaSlice(t, learned().Scores, page.Audit().Scores, 1e-6)
	assert.InDelta(t, 1, page.Audit().AUROC.Value, 0.05)
	assert.NoFileExists(t, filepath.Join(dir, "monitor.safetensors"))
}
