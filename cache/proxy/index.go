package proxy

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"sync"

	"github.com/assay/assay/cache/internal/check"
	"github.com/assay/assay/embed"
	"github.com/assay/assay/internal/vec"
)

// A Document is what a backend searches.
type Document struct {
	ID       uint64
	Content  string
	Metadata map[string]any
	Vector   []float32
}

// EmbedDocuments makes a document of each text, with ids from 0. Progress may be nil.
func EmbedDocuments(ctx context.Context, embedder embed.Embedder, texts []string, progress func(done, total int)) ([]Document, error) {
	if embedder == nil {
		return nil, errors.New("there is no embedder")
	}
	documents := make([]Document, 0, len(texts))
	for batch := range slices.Chunk(texts, 256) {
		vectors, err := embedder.Embed(ctx, batch)
		if bad, ok := errors.AsType[*embed.TextError](err); ok {
			return nil, &embed.TextError{Index: len(documents) + bad.Index, Err: bad.Err}
		}
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return nil, err
		}
		if len(vectors) != len(batch) {
			return nil, fmt.Errorf("the embedder returned %d vectors for %d texts", len(vectors), len(batch))
		}
		for i, text := range batch {
			documents = append(documents, Document{ID: uint64(len(documents)), Content: text, Vector: vectors[i]})
		}
		if progress != nil {
			progress(len(documents), len(texts))
		}
	}
	return documents, nil
}

// An Index is a [Backend] in memory, which searches exactly, by cosine. Every
// tenant sees all of its documents. The zero Index is empty and ready to use.
type Index struct {
	mu         sync.RWMutex
	dimensions int
	vectors    vec.Matrix
	results    []Result // by row, with no score
	rows       map[uint64]int
	digest     [sha256.Size]byte // the XOR of the results' hashes
}

// UpstreamID returns "embedded".
func (*Index) UpstreamID() string { return "embedded" }

// Upsert adds documents, or replaces those with the same ids. If any vector is
// zero, not finite or of another length, it changes nothing.
func (x *Index) Upsert(_ context.Context, documents []Document) (err error) {
	x.mu.Lock()
	defer x.mu.Unlock()
	vectors := make([]vec.Vector, len(documents))
	dimensions := x.dimensions
	for i, d := range documents {
		if vectors[i], err = vec.New(d.Vector, dimensions); err != nil {
			return fmt.Errorf("document %d: %w", d.ID, err)
		}
		dimensions = len(d.Vector)
	}
	x.dimensions = dimensions
	if x.rows == nil {
		x.rows = map[uint64]int{}
	}
	for i, d := range documents {
		result := Result{ID: strconv.FormatUint(d.ID, 10), Content: d.Content, Metadata: maps.Clone(d.Metadata)}
		if row, ok := x.rows[d.ID]; ok {
			x.toggle(x.results[row])
			x.results[row] = result
			x.vectors.Set(row, vectors[i])
		} else {
			x.rows[d.ID] = len(x.results)
			x.results = append(x.results, result)
			x.vectors.Append(vectors[i])
		}
		x.toggle(result)
	}
	return nil
}

// toggle adds a result to the digest, or takes it out.
func (x *Index) toggle(r Result) {
	hash := sha256.Sum256(fmt.Appendf(nil, "%q %q %v", r.ID, r.Content, r.Metadata))
	subtle.XORBytes(x.digest[:], x.digest[:], hash[:])
}

// Fingerprint is a digest of the documents, in any order. It leaves out their
// vectors, whose last bits differ between machines.
func (x *Index) Fingerprint() (string, error) {
	x.mu.RLock()
	defer x.mu.RUnlock()
	return fmt.Sprintf("%x", x.digest), nil
}

// Search returns the TopK nearest documents, the nearest first. Of two that
// are as near, the one that was added first wins.
func (x *Index) Search(_ context.Context, query Query) ([]Result, error) {
	if query.Filter != nil {
		return nil, fmt.Errorf("%w: an Index has no filters", ErrBadQuery)
	}
	x.mu.RLock()
	defer x.mu.RUnlock()
	v, err := vec.New(query.Vector, x.dimensions)
	if err = cmp.Or(err, check.AtLeast("TopK", query.TopK, 1)); err != nil {
		return nil, err
	}
	var best []Result
	for _, n := range x.vectors.Nearest(v, query.TopK, math.Inf(-1), func(int) bool { return true }) {
		result := x.results[n.Row]
		result.Score = n.Cosine
		result.Metadata = maps.Clone(result.Metadata)
		best = append(best, result)
	}
	return best, nil
}
