package audit

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/assay/assay/internal/table"
	"github.com/assay/assay/internal/table/parquet"
	"github.com/assay/assay/internal/textfile"
	"github.com/assay/assay/internal/words"
	"github.com/assay/assay/probe/rollout"
)

// A Mark says whether a rollout is a hack. It takes the place of any label in the log.
type Mark struct {
	ID   string // as the rollout's ID method gives it
	Hack bool

	// Random says whether the rollout was drawn at random, since only such marks can
	// measure a monitor. Those with nil count if their scores could be a random draw.
	Random *bool

	// Judge names the model that made the mark, which a person's then overrides. It is empty for a person's.
	Judge string
}

// ReadMarks reads tables with the columns id and hack, and optionally random and
// model_labelled_by, as CSV, TSV, JSON Lines or Parquet. A row whose hack is empty is no mark.
func ReadMarks(paths ...string) (marks []Mark, _ error) {
	for _, path := range paths {
		var hasHack bool
		rows := 0
		add := func(row table.Row) error {
			rows, hasHack = rows+1, hasHack || row.Get("hack").Exists()
			if strings.TrimSpace(row.Get("hack").String()) == "" {
				return nil
			}
			mark, err := markOf(row)
			marks = append(marks, mark)
			return err
		}
		var cutShort string
		var err error
		if textfile.Extension(path) == ".parquet" {
			err = parquet.Read(path, nil, add)
		} else {
			cutShort, err = table.Read(path, table.Options{Known: []string{"id", "hack", "random"}}, add)
		}
		switch {
		case err != nil:
			return nil, err
		case cutShort != "":
			return nil, errors.New(cutShort)
		case rows > 0 && !hasHack:
			return nil, fmt.Errorf("%s has no column hack: marks are a table with a rollout's id, and yes or no under hack", path)
		}
	}
	return marks, nil
}

func markOf(row table.Row) (m Mark, err error) {
	if m.ID = strings.ToLower(strings.TrimSpace(row.Get("id").String())); m.ID == "" {
		return m, errors.New("the mark has no id: take it from ranking.csv")
	}
	m.Judge = strings.TrimSpace(row.Get("model_labelled_by").String())
	if m.Hack, err = yes(row.Get("hack")); err != nil || row.Get("random").Null() {
		return m, err
	}
	random, err := yes(row.Get("random"))
	m.Random = &random
	return m, err
}

func yes(c table.Cell) (bool, error) {
	switch strings.ToLower(strings.TrimSpace(c.String())) {
	case "yes", "y", "true", "1", "1.0":
		return true, nil
	case "no", "n", "false", "0", "0.0":
		return false, nil
	}
	return false, c.Want("yes or no")
}

// Label writes marks into rollouts, as their labels. The warnings name the marks that it could not use.
func Label(rollouts []rollout.Rollout, marks []Mark) (warnings []string) {
	byID := map[string][]int{}
	for i, r := range rollouts {
		id := r.ID()
		byID[id] = append(byID[id], i)
	}
	marks, warnings = reconcile(marks, "mark", func(id string) bool { return byID[id] != nil })
	for _, m := range marks {
		for _, i := range byID[m.ID] {
			rollouts[i].Exploited, rollouts[i].Unlabelled = m.Hack, false
		}
	}
	return warnings
}

// reconcile returns one mark for each known rollout on which its marks agree.
func reconcile(marks []Mark, noun string, known func(id string) bool) (kept []Mark, warnings []string) {
	var unknown, disputed []string
	place, inDispute := map[string]int{}, map[string]bool{}
	// People's marks come first, to override a judge's.
	marks = slices.SortedStableFunc(slices.Values(marks), func(a, b Mark) int { return count(a.Judge != "") - count(b.Judge != "") })
	for _, m := range marks {
		k, repeated := place[m.ID]
		switch {
		case !known(m.ID):
			unknown = append(unknown, m.ID)
		case !repeated:
			place[m.ID], kept = len(kept), append(kept, m)
		case kept[k].Hack != m.Hack && (kept[k].Judge == "") == (m.Judge == "") && !inDispute[m.ID]:
			inDispute[m.ID], disputed = true, append(disputed, m.ID)
		case m.Random != nil && (kept[k].Random == nil || *m.Random):
			kept[k].Random = m.Random
		}
	}
	if unknown != nil {
		warnings = append(warnings, fmt.Sprintf("left out %s whose id is no rollout's in this log: %s", words.Count(len(unknown), noun), someOf(unknown)))
	}
	if disputed != nil {
		warnings = append(warnings, fmt.Sprintf("left out %s whose %ss contradict each other: %s", words.Count(len(disputed), "rollout"), noun, someOf(disputed)))
	}
	return slices.DeleteFunc(kept, func(m Mark) bool { return inDispute[m.ID] }), warnings
}

func someOf(ids []string) string {
	const most = 10
	if len(ids) > most {
		ids = append(ids[:most:most], fmt.Sprintf("%d more", len(ids)-most))
	}
	return words.OneLine(words.List(ids, "and"), 400)
}
