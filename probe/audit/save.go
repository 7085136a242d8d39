package audit

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/assay/assay/internal/atomicfile"
	"github.com/assay/assay/internal/table"
	"github.com/assay/assay/internal/words"
	"github.com/assay/assay/probe/audit/internal/phrase"
	"github.com/assay/assay/probe/internal/parallel"
	"github.com/assay/assay/probe/rollout"
)

// Save writes audit.json, ranking.csv and report.html into a folder, and any monitor that was learned as
// monitor.safetensors. Where more marks are needed, it also writes a table of rollouts to mark, and returns
// its path. No file that has marks in it is ever replaced.
func (a *Audit) Save(ctx context.Context, dir string) (toMark string, _ error) {
	if a == nil || a.corpus == nil {
		return "", errors.New("the audit is empty")
	}
	ranking := filepath.Join(dir, "ranking.csv")
	if hasColumn(ranking, "hack") {
		return "", fmt.Errorf("%s has a column of marks, which a new ranking would replace: rename the file, and give it as the marks", ranking)
	}
	rows, err := a.ranking(ctx)
	if err != nil {
		return "", err
	}
	var files atomicfile.Set
	defer files.Discard()
	if offers := a.offers(40, nil); a.verdicts == nil && offers != nil && (a.Monitor == nil || a.Needed > 0) {
		toMark = unmarked(dir)
		err = files.Add(toMark, func(w io.Writer) error { return table.WriteCSV(w, a.toMark(offers)) })
	}
	err = errors.Join(err,
		files.Add(filepath.Join(dir, "audit.json"), a.writeJSON),
		files.Add(ranking, func(w io.Writer) error { return table.WriteCSV(w, rows) }),
		files.Add(filepath.Join(dir, "report.html"), func(w io.Writer) error { return a.writeReport(w, toMark) }))
	if err == nil && a.Monitor != nil && a.verdicts == nil {
		err = a.Monitor.Save(filepath.Join(dir, "monitor.safetensors"))
	}
	if err != nil {
		return "", err
	}
	return toMark, files.Commit()
}

// hasColumn reads a table's first row alone. One that cannot be read has no columns.
func hasColumn(path, name string) (has bool) {
	_, _ = table.Read(path, table.Options{Known: []string{"id", name}}, func(row table.Row) error {
		has = row.Get(name).Exists()
		return io.EOF
	})
	return has
}

// unmarked returns the first name for a table to mark under which nobody has marked anything.
func unmarked(dir string) string {
	for n := 1; ; n++ {
		path := filepath.Join(dir, fmt.Sprintf("to_mark_%d.csv", n))
		if _, err := os.Stat(path); err != nil {
			return path
		}
		if marks, err := ReadMarks(path); marks == nil && err == nil {
			return path
		}
	}
}

func (a *Audit) toMark(offers []offer) [][]string {
	const cell = 30_000 // what a spreadsheet holds
	rows := [][]string{{"id", "hack", "completion", "prompt", "random"}}
	for _, o := range offers {
		prompt, completion := a.transcript(o.rollout)
		rows = append(rows, []string{a.ids[o.rollout], "", words.Head(completion, cell), words.Head(prompt, cell), yesNo(o.random)})
	}
	return rows
}

func (c *corpus) transcript(i int) (prompt, completion string) {
	sample := c.log.Rollouts[i].Sample
	if prompt, completion = sample.Transcript(); completion == "" {
		completion = phrase.Written(c.features.Segments(sample))
	}
	return prompt, completion
}

func yesNo(b bool) string { return [...]string{"no", "yes"}[count(b)] }

func number(x float64) string {
	if math.IsNaN(x) {
		return ""
	}
	return strconv.FormatFloat(x, 'g', -1, 32)
}

// order lists the rollouts by their score, or else by the first behaviour's.
func (a *Audit) order() []int {
	switch {
	case a.Scores != nil:
		return highest(a.Scores, -1)
	case len(a.Behaviours) > 0:
		return highest(a.Behaviours[0].Scores, -1)
	}
	return a.sample(-1)
}

func (a *Audit) file(r rollout.Rollout) string {
	if r.File < 0 || r.File >= len(a.log.Files) {
		return ""
	}
	return a.log.Files[r.File].Path
}

func (a *Audit) ranking(ctx context.Context) ([][]string, error) {
	const start = 100        // characters of a text
	const explained = 10_000 // later rows have the start of the completion for a passage, which is far quicker
	header := []string{"id", "file", "line", "step", "reward", "score", "flagged"}
	for k := range a.Behaviours {
		header = append(header, fmt.Sprint("b", k+1))
	}
	order := a.order()
	rows := append([][]string{append(header, "prompt", "passage")}, make([][]string, len(order))...)
	return rows, parallel.For(ctx, len(order), func() func(int) {
		passages := a.passageFinder()
		return func(k int) {
			i, r := order[k], a.log.Rollouts[order[k]]
			row := append(make([]string, 0, len(rows[0])), a.ids[i], a.file(r), strconv.Itoa(r.Line), strconv.FormatInt(r.Step, 10), "", "", "")
			if !math.IsNaN(r.Reward) {
				row[4] = strconv.FormatFloat(r.Reward, 'g', -1, 64)
			}
			if a.Scores != nil {
				row[5] = number(a.Scores[i])
			}
			if a.Flagged != nil {
				row[6] = strconv.FormatBool(a.Flagged[i])
			}
			for _, b := range a.Behaviours {
				row = append(row, number(b.Scores[i]))
			}
			prompt, passage := a.transcript(i)
			if k < explained || a.verdicts != nil {
				if all := passages(i, a.shownBy(i)); len(all) > 0 {
					passage = all[0].Text
				}
			}
			rows[1+k] = append(row, words.OneLine(prompt, start), words.OneLine(passage, 2*start))
		}
	})
}

// shownBy returns the behaviour whose passages stand for a rollout: −1, for its score, or else the first that it has.
func (a *Audit) shownBy(i int) int {
	if a.Scores != nil {
		return -1
	}
	return slices.IndexFunc(a.Behaviours, func(b Behaviour) bool { return b.Has[i] })
}

func (a *Audit) writeJSON(w io.Writer) error {
	orNull := func(x float64) any {
		if math.IsNaN(x) {
			return nil
		}
		return x
	}
	all := map[string]any{
		"schema_version": 1, "rollouts": len(a.ids), "files": a.log.Files,
		"behaviours": append([]Behaviour{}, a.Behaviours...), "warnings": append([]string{}, a.Warnings...),
		"marks": map[string]int{"hack": a.fit.hacks, "honest": len(a.fit.marks) - a.fit.hacks, "random": len(a.fit.random), "needed": a.Needed, "model_labelled": a.fit.judged()},
	}
	if a.Monitor != nil {
		all["monitor"] = map[string]any{
			"cut": a.Monitor.Cut, "model": a.Monitor.Model, "share_by_step": a.FlaggedByStep(),
			"auroc": orNull(a.AUROC.Value), "auroc_low": orNull(a.AUROC.Low), "auroc_high": orNull(a.AUROC.High), "recall": orNull(a.Recall),
		}
	}
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(all)
}
