package evaluate

import (
	"context"
	"fmt"

	"github.com/assay/assay/internal/finite"
	"github.com/assay/assay/internal/parts"
	"github.com/assay/assay/lora/lm"
)

// addLosses gives each row the mean negative log-likelihood of its response's tokens, if that is finite.
func addLosses(ctx context.Context, model *lm.Adapted, rows []row) error {
	var batch []lm.Sequence
	var owners []int
	for i, r := range rows {
		from := 0
		for _, to := range append(r.tokens.Breaks, len(r.tokens.IDs)) { // a long row is read in parts
			batch = append(batch, lm.Sequence{Tokens: r.tokens.IDs[from:to], Scored: r.tokens.Scored[from:to]})
			owners, from = append(owners, i), to
		}
	}
	logProbs, err := model.LogProbs(ctx, batch)
	if err != nil {
		return fmt.Errorf("the loss: %w", err)
	}
	sums := make([]float64, len(rows))
	for j, i := range owners {
		for _, p := range logProbs[j] {
			sums[i] -= float64(p)
		}
	}
	for i, sum := range sums {
		if finite.Is(sum) {
			rows[i].Loss = new(sum / float64(len(parts.Positions(rows[i].tokens.Scored))))
		}
	}
	return nil
}

type loss struct {
	Mean  *float64 `json:"mean"` // over the rows; nil if one has none
	Total int      `json:"total"`
}

func newLoss(rows []row) loss {
	var sum float64
	for _, r := range rows {
		if r.Loss == nil {
			return loss{nil, len(rows)}
		}
		sum += *r.Loss
	}
	return loss{new(sum / float64(len(rows))), len(rows)}
}
