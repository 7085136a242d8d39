package probe_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/probe"
)

// counting is a model whose features are its samples' lengths. A byte is a token, and it lists what it has read.
type counting struct {
	read    []string
	crashAt string
}

var errCrash = errors.New("crash")

func (*counting) Layers() []probe.Layer { return []probe.Layer{{Name: "a", Rank: 1}} }

func (m *counting) Read(_ context.Context, samples []probe.Tokens, taps []string, yield func(int, probe.Reading) error) error {
	for i, tokens := range samples {
		var s probe.Sample
		for j, id := range tokens.IDs {
			if tokens.Scored[j] {
				s.Completion += string(rune(id))
			} else {
				s.Prompt += string(rune(id))
			}
		}
		if m.crashAt != "" && s.Completion == m.crashAt {
			return errCrash
		}
		m.read = append(m.read, s.Completion)
		r := probe.Reading{
			Grad: []float32{float32(len(s.Prompt))}, Act: []float32{float32(len(s.Completion))},
			Loss: 0.1, Positions: 9, Start: 4, Warnings: []string{"odd"},
		}
		for _, name := range taps {
			r.Taps = append(r.Taps, probe.Tap{Layer: name})
		}
		if s.Completion == "" {
			r = probe.Reading{Skip: errEmpty}
		}
		if err := yield(i, r); err != nil {
			return err
		}
	}
	return nil
}

func text(prompt, completion string) probe.Tokens {
	ids := func(s string) (ids []int) {
		for _, r := range s {
			ids = append(ids, int(r))
		}
		return ids
	}
	return probe.Complete(ids(prompt), ids(completion))
}

func texts(completions ...string) (samples []probe.Tokens) {
	for _, c := range completions {
		samples = append(samples, text("Q", c))
	}
	return samples
}

func readAll(t *testing.T, model probe.Model[probe.Tokens], samples []probe.Tokens, taps ...string) (readings []probe.Reading) {
	t.Helper()
	require.NoError(t, model.Read(t.Context(), samples, taps, func(i int, r probe.Reading) error {
		require.Len(t, readings, i)
		readings = append(readings, r)
		return nil
	}))
	return readings
}

func TestAStoreResumesAfterACrash(t *testing.T) {
	dir, samples := t.TempDir(), texts("a", "bb", "ccc", "dddd")
	_, err := probe.New(probe.NewStore(dir, &counting{crashAt: "ccc"}, "v1")).Features(t.Context(), samples)
	require.ErrorIs(t, err, errCrash)

	model := &counting{}
	store := probe.NewStore(dir, model, "v1")
	assert.Equal(t, readAll(t, &counting{}, samples), readAll(t, store, samples))
	assert.Equal(t, []string{"ccc", "dddd"}, model.read)
	reused, _ := store.Reused()
	assert.Equal(t, 2, reused)
}

func TestAWiderRunComputesOnlyWhatIsNew(t *testing.T) {
	dir, model, wider := t.TempDir(), &counting{}, texts("a", "bb", "", "ccc", "dddd")
	readAll(t, probe.NewStore(dir, &counting{}, "v1"), texts("bb", "", "dddd"))
	assert.Equal(t, readAll(t, &counting{}, wider), readAll(t, probe.NewStore(dir, model, "v1"), wider))
	assert.Equal(t, []string{"a", "", "ccc"}, model.read, "a skip is not stored")
}

func TestAStoredReadingServesOnlyItsOwnModelAndText(t *testing.T) {
	dir, model := t.TempDir(), &counting{}
	readAll(t, probe.NewStore(dir, model, "v1"), []probe.Tokens{text("ab", "c")})
	readAll(t, probe.NewStore(dir, model, "v2"), []probe.Tokens{text("ab", "c")})
	readAll(t, probe.NewStore(dir, model, "v1"), []probe.Tokens{text("a", "bc")})
	inParts := text("a", "bc")
	inParts.Breaks = []int{2}
	readAll(t, probe.NewStore(dir, model, "v1"), []probe.Tokens{inParts})
	assert.Equal(t, []string{"c", "c", "bc", "bc"}, model.read)
}

func TestAnEntryThatIsCutShortOrHasAFlippedBitIsMadeAgain(t *testing.T) {
	dir, model := t.TempDir(), &counting{}
	store := probe.NewStore(dir, model, "v1")
	want := readAll(t, store, texts("a"))
	files, err := filepath.Glob(filepath.Join(dir, "*", "*"))
	require.NoError(t, err)
	require.Len(t, files, 1)
	require.NoError(t, os.Truncate(files[0], 20))

	assert.Equal(t, want, readAll(t, store, texts("a")))
	assert.Equal(t, want, readAll(t, store, texts("a")))
	assert.Len(t, model.read, 2)

	data, err := os.ReadFile(files[0])
	require.NoError(t, err)
	for i := range data {
		data[i] ^= 1
		require.NoError(t, os.WriteFile(files[0], data, 0o600))
		require.Equal(t, want, readAll(t, store, texts("a")), "a bit of byte %d is flipped", i)
		data[i] ^= 1
	}
}

func TestTapsComeFromTheModel(t *testing.T) {
	store := probe.NewStore(t.TempDir(), &counting{}, "v1")
	readAll(t, store, texts("a"))
	assert.Len(t, readAll(t, store, texts("a"), "a")[0].Taps, 1)
}
