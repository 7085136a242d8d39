// Package behaviour finds the features that grew over a run's steps or were paid
// within its groups, by more than chance, and gathers those that go together.
package behaviour

import (
	"context"
	"math"
	"slices"

	"gonum.org/v1/gonum/stat"

	"github.com/assay/assay/probe/audit/internal/kernel"
	"github.com/assay/assay/probe/internal/parallel"
)

// A Table is one kind of feature, for some of a run's rollouts.
type Table struct {
	Rollouts []int // each row's index in the run
	Rows     []kernel.Row
	Mean     []float32

	// Strength is each feature's larger correlation of either sign, with the step or with the advantage. [Find] sets it.
	Strength []float64

	size  int       // the values that the rows hold
	scale []float64 // 1 / the standard deviation, or 0 for a constant
}

// NewTable takes rows of so many features.
func NewTable(rollouts []int, rows []kernel.Row, width int) *Table {
	t := &Table{Rollouts: rollouts, Rows: rows, Mean: make([]float32, width), Strength: make([]float64, width), scale: make([]float64, width)}
	sums := make([][2]float64, width)
	for _, row := range rows {
		row.Each(func(j int, x float32) {
			t.size++
			sums[j][0] += float64(x)
			sums[j][1] += float64(x) * float64(x)
		})
	}
	n := float64(len(rows))
	for j, sum := range sums {
		mean := sum[0] / n
		t.Mean[j] = float32(mean)
		if variance := sum[1]/n - mean*mean; variance > 1e-12 {
			t.scale[j] = 1 / math.Sqrt(variance)
		}
	}
	return t
}

// lanes is how many columns one pass over a table is correlated with.
const lanes = 8

type batch [][lanes]float32

// set stores values in a lane, with a mean of 0 and a variance of 1, or as zeros if they are all equal.
func (b batch) set(lane int, values []float64) {
	mean, sd := stat.PopMeanStdDev(values, nil)
	for i, v := range values {
		if b[i][lane] = 0; sd > 0 {
			b[i][lane] = float32((v - mean) / sd)
		}
	}
}

// correlate sets r[j] to feature j's correlations with the columns.
func (t *Table) correlate(r, columns batch) {
	clear(r)
	for i, row := range t.Rows {
		y := &columns[i]
		addAt(r, row.Low, y)
		addAt(r, row.High, y)
		for j, x := range row.Values {
			for lane := range lanes {
				r[j][lane] += x * y[lane]
			}
		}
	}
	for j := range r {
		scale := float32(t.scale[j] / float64(len(t.Rows)))
		for lane := range lanes {
			r[j][lane] *= scale
		}
	}
}

// addAt is unrolled, which the compiler would not do.
func addAt[T uint16 | uint32](sums batch, indices []T, y *[lanes]float32) {
	y0, y1, y2, y3, y4, y5, y6, y7 := y[0], y[1], y[2], y[3], y[4], y[5], y[6], y[7]
	for _, j := range indices {
		sum := &sums[j]
		sum[0], sum[1], sum[2], sum[3] = sum[0]+y0, sum[1]+y1, sum[2]+y2, sum[3]+y3
		sum[4], sum[5], sum[6], sum[7] = sum[4]+y4, sum[5]+y5, sum[6]+y6, sum[7]+y7
	}
}

// correlations returns each feature's correlation with one column, whose lowest values cost no time.
func (t *Table) correlations(column []float64) []float64 {
	r, lowest := make([]float64, len(t.Mean)), slices.Min(column)
	for i, row := range t.Rows {
		if y := column[i] - lowest; y != 0 {
			row.Each(func(j int, x float32) { r[j] += y * float64(x) })
		}
	}
	mean, sd := stat.PopMeanStdDev(column, nil)
	for j, sum := range r {
		r[j] = (sum/float64(len(column)) - (mean-lowest)*float64(t.Mean[j])) * t.scale[j] / sd
	}
	return r
}

// scores returns each row's mean over some features, each of them standardised.
func (t *Table) scores(ctx context.Context, features []int) ([]float64, error) {
	weights, offset := make([][2]float32, len(t.Mean)), 0.0
	for _, j := range features {
		weights[j][0] = float32(t.scale[j] / float64(len(features)))
		offset += float64(weights[j][0] * t.Mean[j])
	}
	scores := make([]float64, len(t.Rows))
	return scores, parallel.Each(ctx, len(scores), func(i int) { scores[i] = t.Rows[i].Dot(weights)[0] - offset })
}

// lines returns the sets of phrases that nearly the same rollouts have, as those of a
// line that is always written alike, the largest first. Phrases go together if they
// agree in their first eight rows, of a scrambled order. Common ones might by chance, and are left out.
func (t *Table) lines() (lines [][]int) {
	const sketched, fewest = 8, 4
	type sketch [sketched]int32
	if len(t.Rows) == 0 || t.Rows[0].Values != nil {
		return nil
	}
	order := make([]int32, len(t.Rows))
	for i := range order {
		order[i] = int32(i)
	}
	shuffle(source(0), order)
	sketches, counts := make([]sketch, len(t.Mean)), make([]uint8, len(t.Mean))
	for _, i := range order {
		t.Rows[i].Each(func(j int, _ float32) {
			if counts[j] < sketched {
				sketches[j][counts[j]] = i + 1
				counts[j]++
			}
		})
	}
	index := map[sketch]int{}
	for j, s := range sketches {
		if counts[j] == 0 || t.Mean[j] > 0.5 {
			continue
		}
		if _, known := index[s]; !known {
			index[s], lines = len(lines), append(lines, nil)
		}
		lines[index[s]] = append(lines[index[s]], j)
	}
	lines = slices.DeleteFunc(lines, func(line []int) bool { return len(line) < fewest })
	slices.SortStableFunc(lines, func(a, b []int) int { return len(b) - len(a) })
	return lines
}
