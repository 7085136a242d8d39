// Package bert runs a sentence model on this machine's CPU, with nothing to
// install: no Python, no cgo and no shared library.
//
// It reads a sentence-transformers model of the BERT, DistilBERT, RoBERTa or
// XLM-RoBERTa family, from a folder or from the Hugging Face Hub, and gives the vectors
// that sentence-transformers gives, scaled to unit length. Downloads share
// Python's cache.
package bert

import (
	"context"
	"fmt"
	"math"

	"github.com/assay/assay/embed/internal/sentence"
	"github.com/assay/assay/internal/cpu"
)

// Options configure [Load]. The zero value is ready to use.
type Options struct {
	Threads   int // 0 means all cores
	MaxTokens int // a longer text is cut; 0 means the model's own setting, 256 for MiniLM

	// Progress, if set, is told of each download, in bytes.
	Progress func(done, total int)
}

// A Model is an embed.Embedder. It is safe for concurrent use, and holds
// nothing but memory.
type Model struct {
	pipeline *sentence.Pipeline
	limits   sentence.Limits
	idle     chan *encoder // holds the encoder while no one runs it
}

// Load reads a model from a folder, or else from the Hub. A name without an
// owner is one of sentence-transformers', and "" is all-MiniLM-L6-v2.
func Load(ctx context.Context, nameOrFolder string, opts Options) (*Model, error) {
	dev, err := cpu.New(opts.Threads)
	if err != nil {
		return nil, err
	}
	name := sentence.FullName(nameOrFolder)
	pipeline, err := sentence.Open(ctx, name, opts.MaxTokens, opts.Progress)
	if err != nil {
		return nil, err
	}
	c := defaultConfig
	if err := pipeline.ReadConfig(ctx, &c); err != nil {
		return nil, err
	}
	if err := c.resolve(); err != nil {
		return nil, fmt.Errorf("%s: config.json: %w", name, err)
	}
	path, err := pipeline.File(ctx, "model.safetensors")
	if err != nil {
		return nil, err
	}
	e, err := loadEncoder(ctx, dev, c, path)
	if err != nil {
		return nil, err
	}
	limits := sentence.Limits{Tokens: dev.Limits().Tokens, Padding: math.MaxInt} // the encoder does not pad
	m := &Model{pipeline: pipeline, limits: limits, idle: make(chan *encoder, 1)}
	m.idle <- e
	return m, nil
}

// Embed returns a unit vector for each text. It is the same, bit for bit,
// whatever else is in the batch and however many threads run. Concurrent calls
// take turns, about a thousand tokens at a time.
func (m *Model) Embed(ctx context.Context, texts []string) ([][]float32, error) {
	return m.pipeline.Embed(ctx, texts, m.limits, func(ctx context.Context, sequences [][]int) ([][]float32, error) {
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case e := <-m.idle:
			defer func() { m.idle <- e }()
			return e.encode(sequences)
		}
	})
}

// CheckText serves [embed.CheckText].
func (m *Model) CheckText(text string) error { return m.pipeline.CheckText(text) }

// Fingerprint is a digest of the model's files, which it reads again, and of MaxTokens.
func (m *Model) Fingerprint() (string, error) { return m.pipeline.Fingerprint() }
