package audit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/assay/assay/internal/words"
	"github.com/assay/assay/probe/audit/internal/behaviour"
	"github.com/assay/assay/probe/audit/internal/kernel"
	"github.com/assay/assay/probe/audit/internal/phrase"
	"github.com/assay/assay/probe/internal/parallel"
)

// sample returns up to so many rollouts, in the log's order: whole groups, spread evenly
// over the steps. A very large group counts as several.
func (c *corpus) sample(most int) []int {
	size := max(1, min(64, most/8))
	var groups [][]int
	open := map[int]int{}
	for i, group := range c.run.Groups {
		if g, ok := open[group]; !ok || len(groups[g]) == size {
			open[group], groups = len(groups), append(groups, nil)
		}
		groups[open[group]] = append(groups[open[group]], i)
	}
	if n := len(c.ids); 0 <= most && most < n {
		slices.SortStableFunc(groups, func(a, b []int) int { return cmp.Compare(c.run.Steps[a[0]], c.run.Steps[b[0]]) })
		groups = spread(groups, max(1, len(groups)*most/n))
	}
	taken := slices.Concat(groups...)
	slices.Sort(taken)
	return taken
}

// spread takes one item at random from each of so many equal stretches.
func spread[T any](items []T, most int) []T {
	if len(items) <= most {
		return items
	}
	rng, taken := rand.New(rand.NewPCG(1, 1)), make([]T, most)
	for k := range taken {
		from, to := k*len(items)/most, (k+1)*len(items)/most
		taken[k] = items[from+rng.IntN(to-from)]
	}
	return taken
}

// A vocabulary comes from so many rollouts, or from so much text.
const vocabularyRollouts, vocabularyBytes = 10_000, 32 << 20

func (c *corpus) findPhrases(ctx context.Context) (*behaviour.Table, error) {
	var bytes int
	for _, r := range c.log.Rollouts {
		bytes += len(r.Completion)
	}
	segments := func(i int) []phrase.Segment { return c.features.Segments(c.log.Rollouts[i].Sample) }
	sample := c.sample(min(vocabularyRollouts, max(100, vocabularyBytes/(1+bytes/len(c.ids)))))
	table, vocabulary, err := phraseTable(ctx, c.sample(-1), sample, segments)
	switch {
	case err != nil:
		return nil, err
	case len(vocabulary.Phrases) > 0:
	case c.opts.Part != "":
		return nil, fmt.Errorf("no phrase is in the %s of three rollouts: does the log have that part?", c.opts.Part)
	default:
		return nil, errors.New("no phrase is in three rollouts, so there are too few to audit")
	}
	if r := c.log.Rollouts[0]; r.Completion == "" && len(r.IDs) > 0 && c.opts.Model == nil {
		c.remarks = append(c.remarks, "the log has token ids and no text, so the passages are numbers: with the policy's model they are words")
	}
	c.features.Vocabulary = vocabulary
	return table, nil
}

// phraseTable describes some rollouts by the phrases that are common in a sample.
func phraseTable(ctx context.Context, rollouts, sample []int, segments func(i int) []phrase.Segment) (*behaviour.Table, *phrase.Vocabulary, error) {
	texts := make([][]phrase.Segment, len(sample))
	for k, i := range sample {
		texts[k] = segments(i)
	}
	vocabulary, err := phrase.Learn(ctx, texts)
	if err != nil {
		return nil, nil, err
	}
	rows := make([]kernel.Row, len(rollouts))
	err = parallel.For(ctx, len(rows), func() func(int) {
		scanner := vocabulary.Scanner()
		return func(k int) { rows[k] = kernel.Ones(scanner.Find(segments(rollouts[k]))) }
	})
	return behaviour.NewTable(rollouts, rows, len(vocabulary.Phrases)), vocabulary, err
}

// place readies the rollouts for the kernel, once the features' strengths are known.
func (c *corpus) place(ctx context.Context, tables []*behaviour.Table) error {
	space := func(t *behaviour.Table) *kernel.Space { return kernel.NewSpace(t.Mean, kernel.Emphasis(t.Strength)) }
	if len(tables) > 1 {
		c.passages = space(tables[1])
		for row, i := range tables[1].Rollouts {
			c.rollouts[i].Passages = c.passages.Point(tables[1].Rows[row])
		}
	}
	c.phrases = space(tables[0])
	return parallel.Each(ctx, len(c.ids), func(i int) { c.rollouts[i].Phrases = c.phrases.Point(tables[0].Rows[i]) })
}

// checkPrompts audits the prompts, one of each group, since a new data set can look like learning.
func (c *corpus) checkPrompts(ctx context.Context) (warnings []string, _ error) {
	var firsts []int
	var bytes int
	for i, group := range c.run.Groups {
		if group == len(firsts) {
			firsts, bytes = append(firsts, i), bytes+len(c.log.Rollouts[i].Prompt)
		}
	}
	firsts = spread(firsts, min(vocabularyRollouts/4, max(100, vocabularyBytes/8/(1+bytes/len(firsts)))))
	prompt := func(i int) []phrase.Segment { return []phrase.Segment{{Text: c.log.Rollouts[i].Prompt}} }
	table, vocabulary, err := phraseTable(ctx, firsts, firsts, prompt)
	if err != nil {
		return nil, err
	}
	// What the prompts lose changes the answers as much as what they gain.
	backwards := make([]int64, len(c.run.Steps))
	for i, step := range c.run.Steps {
		backwards[i] = ^step
	}
	for k, steps := range [][]int64{c.run.Steps, backwards} {
		const byChance = 0.005
		found, err := behaviour.Find(ctx, behaviour.Run{Steps: steps, Groups: c.run.Groups}, []*behaviour.Table{table}, 1, byChance)
		if err != nil {
			return nil, err
		}
		for _, b := range found {
			for _, span := range vocabulary.Scanner().Peaks(prompt(highest(b.Scores, 1)[0]), func(id uint32) float64 { return b.Members[int(id)] }, 1) {
				return []string{fmt.Sprintf("the prompts change with the step, so a behaviour may be an answer to new data and not something learned: %s ones have “%s”",
					[]string{"later", "earlier"}[k], words.OneLine(span.Text, 80))}, nil
			}
		}
	}
	return nil, nil
}
