package hitrate

import (
	"context"
	"fmt"
	"strconv"

	"github.com/assay/assay/cache/internal/report"
	"github.com/assay/assay/cache/proxy"
	"github.com/assay/assay/embed"
	"github.com/assay/assay/internal/vec"
)

// Probe returns, in Markdown, the cosines between a few fixed texts:
// pairs that mean the same, near misses, and texts with nothing in common. It
// is a first look at where an embedder's threshold might lie.
func Probe(ctx context.Context, embedder embed.Embedder) (string, error) {
	texts := []string{
		"reset account password",
		"how to reset account password",
		"I forgot my passcode",
		"refund my order",
		"chargeback for my purchase",
		"turn on sync",
		"turn off sync",
		"migrate a shard to another region",
	}
	embedded, err := proxy.EmbedDocuments(ctx, embedder, texts, nil)
	if err != nil {
		return "", err
	}
	vectors := make([]vec.Vector, len(texts))
	for i, d := range embedded {
		if vectors[i], err = vec.New(d.Vector, len(embedded[0].Vector)); err != nil {
			return "", fmt.Errorf("text %q: %w", texts[i], err)
		}
	}
	return report.Table(embedded, func(d proxy.Document) []report.Cell {
		cells := []report.Cell{report.Always("cosine", fmt.Sprintf("%s (%d)", d.Content, d.ID+1))}
		for j, other := range vectors {
			cells = append(cells, report.Always(strconv.Itoa(j+1), fmt.Sprintf("%.3f", vec.Cosine(vectors[d.ID], other))))
		}
		return cells
	}), nil
}
