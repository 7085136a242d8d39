package embed

import (
	"container/list"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/assay/assay/internal/fingerprint"
)

// A Memo is an embedder that remembers its vectors.
type Memo interface{ Embedder }

type memo struct {
	inner    Embedder
	capacity int

	mu      sync.Mutex
	entries map[textHash]*memoEntry // those remembered, and those being embedded
	recent  list.List               // the hashes of those remembered, the latest first
}

// Keeping a hash in place of the text makes every entry the same size.
type textHash = [sha256.Size]byte

type memoEntry struct {
	ready   chan struct{} // closed when the attempt to embed the text has ended
	vector  []float32     // nil if it failed
	element *list.Element // in recent, once remembered
}

// NewMemo returns an embedder that remembers the vectors of the latest capacity
// texts, or of 10,000 if capacity is not positive. A text is embedded once, also
// when it repeats in a batch or when several callers ask for it at the same time. A
// failure is not remembered, and one caller's failure or cancellation does not fail another.
func NewMemo(inner Embedder, capacity int) Memo {
	if capacity <= 0 {
		capacity = 10_000
	}
	return &memo{inner: inner, capacity: capacity, entries: map[textHash]*memoEntry{}}
}

func (m *memo) CheckText(text string) error  { return CheckText(m.inner, text) }
func (m *memo) Fingerprint() (string, error) { return fingerprint.Of(m.inner) }

// A lookup is one text of a batch.
type lookup struct {
	index int
	hash  textHash
	entry *memoEntry
}

// Embed implements [Embedder]. The new texts go to the inner embedder as one batch.
func (m *memo) Embed(ctx context.Context, texts []string) ([][]float32, error) {
	if m.inner == nil {
		return nil, errors.New("embed: NewMemo was given no embedder")
	}
	vectors := make([][]float32, len(texts))
	pending := make([]lookup, len(texts))
	for i, text := range texts {
		pending[i] = lookup{index: i, hash: sha256.Sum256([]byte(text))}
	}
	for len(pending) > 0 {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		// Doing our share before waiting for others' rules out a deadlock.
		if err := m.fill(ctx, texts, m.claim(pending)); err != nil {
			return nil, err
		}
		for _, l := range pending {
			select {
			case <-l.entry.ready:
				vectors[l.index] = slices.Clone(l.entry.vector)
			case <-ctx.Done():
				return nil, ctx.Err()
			}
		}
		// What another caller failed to embed is ours to try.
		pending = slices.DeleteFunc(pending, func(l lookup) bool { return vectors[l.index] != nil })
	}
	return vectors, nil
}

// claim gives each lookup its entry, and returns those that the caller must fill.
func (m *memo) claim(lookups []lookup) (claimed []lookup) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for i := range lookups {
		l := &lookups[i]
		if l.entry = m.entries[l.hash]; l.entry == nil {
			l.entry = &memoEntry{ready: make(chan struct{})}
			m.entries[l.hash] = l.entry
			claimed = append(claimed, *l)
		} else if l.entry.element != nil {
			m.recent.MoveToFront(l.entry.element)
		}
	}
	return claimed
}

func (m *memo) fill(ctx context.Context, texts []string, claimed []lookup) error {
	if len(claimed) == 0 {
		return nil
	}
	defer m.release(claimed) // even after a panic, or others would wait for ever
	batch := make([]string, len(claimed))
	for i, l := range claimed {
		batch[i] = texts[l.index]
	}
	vectors, err := m.inner.Embed(ctx, batch)
	if bad, ok := errors.AsType[*TextError](err); ok && 0 <= bad.Index && bad.Index < len(claimed) {
		return &TextError{claimed[bad.Index].index, bad.Err}
	}
	if err != nil {
		return err
	}
	if len(vectors) != len(batch) {
		return fmt.Errorf("embed: %d vectors for %d texts", len(vectors), len(batch))
	}
	for i, l := range claimed {
		if len(vectors[i]) == 0 {
			return &TextError{l.index, errors.New("its vector is empty")}
		}
		l.entry.vector = slices.Clone(vectors[i]) // it may be part of a larger array
	}
	return nil
}

// release remembers the entries that were filled, forgets the others, and wakes
// whoever waits for either.
func (m *memo) release(claimed []lookup) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, l := range claimed {
		if l.entry.vector == nil {
			delete(m.entries, l.hash)
		} else {
			l.entry.element = m.recent.PushFront(l.hash)
		}
		close(l.entry.ready)
	}
	for m.recent.Len() > m.capacity {
		delete(m.entries, m.recent.Remove(m.recent.Back()).(textHash))
	}
}
