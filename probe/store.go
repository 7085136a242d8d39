package probe

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"path/filepath"
	"slices"
	"time"
)

// A Store is a [Model] that keeps another's readings in a folder as they are
// made, so that a killed run resumes and a wider one computes only what is new.
//
// Each reading is a file of its own that appears whole or not at all, so many
// processes can share the folder with no lock, and any of it can be deleted at
// any time. One that fails its checksum is made again. One Store serves one
// goroutine at a time.
type Store struct {
	model   Model[Tokens]
	dir     string
	adopted map[string]string // for the key of some tokens, that of the text that they came from
	reused  int
	saved   time.Duration
}

// NewStore returns a store in dir, which is made when first needed. The
// fingerprint must change with everything but the tokens that a reading depends
// on: the model, the adapter, the precision and the [Scope]. Package lora/lm supplies one.
func NewStore(dir string, model Model[Tokens], fingerprint string) *Store {
	const version = "1"
	return &Store{model: model, dir: filepath.Join(dir, digest(version, fingerprint))}
}

// Adopt says that a plain text was tokenised as these tokens. Some stores keep
// a text's reading under the text, and it then serves if it is of the same tokens.
func (s *Store) Adopt(prompt, completion string, t Tokens) {
	if s.adopted == nil {
		s.adopted = map[string]string{}
	}
	s.adopted[t.key()] = digest(prompt, completion)
}

// load returns nil if there is no reading of these tokens.
func (s *Store) load(t Tokens, width int) *entry {
	key := t.key()
	if e := loadEntry(s.path(key), width); e != nil || s.adopted[key] == "" {
		return e
	}
	// The text was tokenised as one, and a reading has a warning if that blurred its parts.
	e := loadEntry(s.path(s.adopted[key]), width)
	if e == nil || e.Positions != len(t.IDs) || e.Start != slices.Index(t.Scored, true) || len(e.Warnings) > 0 {
		return nil
	}
	return e
}

// digest names two texts. Moving the boundary between them changes it.
func digest(a, b string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%d %s%s", len(a), a, b))
	return hex.EncodeToString(sum[:16])
}

// Layers implements [Model].
func (s *Store) Layers() []Layer {
	if s.model == nil {
		return nil
	}
	return s.model.Layers()
}

// Reused returns how many readings have come from the folder, and how long they
// once took to make.
func (s *Store) Reused() (samples int, took time.Duration) { return s.reused, s.saved }

// Read implements [Model]. Taps and skips are not stored, so they always come from the model.
func (s *Store) Read(ctx context.Context, samples []Tokens, taps []string, yield func(sample int, r Reading) error) error {
	if s.model == nil {
		return errNoModel
	}
	if len(taps) > 0 {
		return s.model.Read(ctx, samples, taps, yield)
	}
	stored := make([]*entry, len(samples))
	width := Layers(s.Layers()).Width()
	var missing []Tokens
	for i, sample := range samples {
		if err := ctx.Err(); err != nil {
			return err
		}
		if stored[i] = s.load(sample, width); stored[i] == nil {
			missing = append(missing, sample)
		}
	}

	next := 0
	replay := func() error { // up to the next missing sample
		for ; next < len(samples) && stored[next] != nil; next++ {
			s.reused++
			s.saved += stored[next].Took
			if err := yield(next, stored[next].reading()); err != nil {
				return err
			}
		}
		return nil
	}
	if err := replay(); err != nil || len(missing) == 0 {
		return err
	}
	last := time.Now()
	return s.model.Read(ctx, missing, nil, func(i int, r Reading) error {
		took := time.Since(last)
		last = last.Add(took)
		if r.Skip == nil {
			if err := newEntry(r, took).save(s.path(missing[i].key())); err != nil {
				return fmt.Errorf("feature store: %w", err)
			}
		}
		if err := yield(next, r); err != nil {
			return err
		}
		next++
		return replay()
	})
}

func (s *Store) path(key string) string { return filepath.Join(s.dir, key+".safetensors") }
