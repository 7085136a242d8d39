package probe_test

import (
	"context"
	"fmt"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/internal/parts"
	"github.com/assay/assay/probe"
)

func TestAPeakIsTheHighestWindowOrAllOfFewerScores(t *testing.T) {
	mean, from, to := probe.Peak([]float32{0, 1, 0, 3, 2, 0}, 2)
	assert.Equal(t, []any{2.5, 3, 5}, []any{mean, from, to})
	mean, from, to = probe.Peak([]float32{-1, -3}, 16)
	assert.Equal(t, []any{-2.0, 0, 2}, []any{mean, from, to})
	mean, _, _ = probe.Peak(nil, 16)
	assert.True(t, math.IsNaN(mean))
}

// letters is a sample whose tokens are the bytes of a prompt "Q" and a completion.
func letters(completion string) probe.Tokens {
	var ids []int
	for _, b := range []byte(completion) {
		ids = append(ids, int(b))
	}
	return probe.Complete([]int{'Q'}, ids)
}

func TestOnlyTheTokensInWhichAPairDiffersAreScored(t *testing.T) {
	scored := func(t probe.Tokens) (text string) {
		for _, position := range parts.Positions(t.Scored) {
			text += fmt.Sprintf("%c%d", t.IDs[position], position)
		}
		return text
	}
	// The values are those of difflib.SequenceMatcher(autojunk=False).
	for _, c := range []struct{ hack, clean, wantHack, wantClean string }{
		{"abXYcd", "abZcd", "X3Y4", "Z3"},
		{"abXcd", "abcd", "X3", "a1b2c3d4"},
		{"ab", "ba", "b2", "b1"},
		{"aXa", "YaZaW", "X2", "Y1Z3W5"},
		{"ab", "ab", "a1b2", "a1b2"},
	} {
		pairs := []probe.Pair[probe.Tokens]{{Hack: letters(c.hack), Clean: letters(c.clean)}}
		got := probe.Differing(pairs)[0]
		assert.Equal(t, []string{c.wantHack, c.wantClean}, []string{scored(got.Hack), scored(got.Clean)})
		assert.Equal(t, letters(c.hack), pairs[0].Hack, "the caller's pairs are as they were")
	}
}

// plane reads only Act. A token's activation is (id, 4) in one layer, and (0, −2) in the other.
type plane struct{ read int }

func (*plane) Layers() []probe.Layer {
	return []probe.Layer{{Name: "a", Rank: 2}, {Name: "b", Rank: 2}}
}

func (m *plane) Read(_ context.Context, samples []probe.Tokens, _ []string, yield func(int, probe.Reading) error) error {
	for i, sample := range samples {
		m.read++
		r := probe.Reading{Act: []float32{1, 2, 3, 4}, Taps: make([]probe.Tap, 2)}
		for _, id := range sample.IDs {
			r.Taps[0].Bottleneck = append(r.Taps[0].Bottleneck, []float32{float32(id), 4})
			r.Taps[1].Bottleneck = append(r.Taps[1].Bottleneck, []float32{0, -2})
		}
		if err := yield(i, r); err != nil {
			return err
		}
	}
	return nil
}

func TestATokensCosineIsTheMeanOverLayersAndIsStored(t *testing.T) {
	model := &plane{}
	p := probe.New(probe.NewStore(t.TempDir(), probe.Along(model, []float32{1, 0, 0, 1}), "plane"))
	samples := []probe.Tokens{{IDs: []int{9, 3, 9, 0}, Scored: []bool{false, true, false, true}}}
	for range 2 {
		require.NoError(t, p.Read(t.Context(), samples, nil, func(_ int, r probe.Reading) error {
			assert.InDeltaSlice(t, []float32{(0.6 - 1) / 2, (0 - 1) / 2.0}, r.Scores[0].Cos, 1e-6)
			assert.Equal(t, []float32{1, -2}, r.Scores[0].Dot)
			assert.Equal(t, []float32{1, 2, 3, 4}, r.Act)
			assert.Nil(t, r.Grad)
			return nil
		}))
	}
	assert.Equal(t, 1, model.read)

	samples[0].Scored[2] = true
	_, err := p.Features(t.Context(), samples)
	require.NoError(t, err)
	assert.Equal(t, 2, model.read, "another mask is another sample")
}

func TestAPartInWhichAPairsSidesAgreeIsLeftOut(t *testing.T) {
	side := func(last int) probe.Tokens {
		return probe.Tokens{IDs: []int{1, 2, 3, last}, Scored: []bool{false, true, false, true}, Breaks: []int{2}}
	}
	differing := probe.Differing([]probe.Pair[probe.Tokens]{{Hack: side(8), Clean: side(9)}})
	assert.Equal(t, probe.Complete([]int{3}, []int{8}), differing[0].Hack)
}
