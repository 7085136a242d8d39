package main

import (
	"context"
	"fmt"
	"io"

	"github.com/assay/assay/embed"
	"github.com/assay/assay/internal/mdtable"
	"github.com/assay/assay/internal/vec"
)

// probe prints the cosines between a few fixed texts: pairs that mean the same, near misses,
// and texts with nothing in common. It is a first look at where an embedder's threshold might lie.
func probe(ctx context.Context, embedder embed.Embedder, out io.Writer) error {
	texts := []string{
		"reset account password", "how to reset account password", "I forgot my passcode",
		"refund my order", "chargeback for my purchase", "turn on sync", "turn off sync", "migrate a shard to another region",
	}
	embedded, err := embedder.Embed(ctx, texts)
	if err != nil {
		return err
	}
	vectors := make([]vec.Vector, len(texts))
	for i, text := range texts {
		if vectors[i], err = vec.New(embedded[i], len(embedded[0])); err != nil {
			return fmt.Errorf("text %q: %w", text, err)
		}
	}
	rows := [][]string{{"cosine"}}
	for i, text := range texts {
		row := []string{fmt.Sprintf("%s (%d)", text, i+1)}
		for _, other := range vectors {
			row = append(row, fmt.Sprintf("%.3f", vec.Cosine(vectors[i], other)))
		}
		rows[0] = append(rows[0], fmt.Sprint(i+1))
		rows = append(rows, row)
	}
	_, err = io.WriteString(out, mdtable.Format(rows))
	return err
}
