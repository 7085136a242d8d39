package tokenizer

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEncodeWithOffsetsCountsTheTokensThatStartBeforeEachOffset(t *testing.T) {
	a := storedAnswers(t)
	for _, name := range []string{"Llama 3", "RoBERTa"} {
		tok := a.tokenizer(t, name)
		const text = "Hello, world<s> return  123\n\n</s>x"
		var offsets []int
		for i := range len(text) + 1 {
			offsets = append(offsets, i)
		}
		ids, before, err := tok.EncodeWithOffsets(text, offsets...)
		require.NoError(t, err)
		want := []int{0}
		for i, piece := range tok.Pieces(ids) {
			for range len(piece) {
				want = append(want, i+1)
			}
		}
		assert.Equal(t, want, before, name)
	}
}

func TestSpaceThatATokenSwallowsBelongsToIt(t *testing.T) {
	_, before, err := storedAnswers(t).tokenizer(t, "added tokens").EncodeWithOffsets("<s>\n\nx", 3, 4, 5)
	require.NoError(t, err)
	assert.Equal(t, []int{1, 1, 1}, before)
}

func TestFarExceedsNeverRefusesATextThatFits(t *testing.T) {
	a := storedAnswers(t)
	for name, text := range map[string]string{
		"Llama 2":        strings.Repeat("Größe cat ", 24_000),
		"fused unknowns": strings.Repeat("\U0010ffff", 70_000),
		"added tokens":   "<s>" + strings.Repeat("\n", 300_000) + "<mask>",
	} {
		tok := a.tokenizer(t, name)
		assert.False(t, tok.FarExceeds(text, len(encode(t, tok, text))), name)
	}
}

func TestFarExceedsReadsOnlyTheStartOfALongText(t *testing.T) {
	// Encoding would fail at the last byte.
	text := strings.Repeat("cat ", 1<<20) + "\xff"
	assert.True(t, storedAnswers(t).tokenizer(t, "Llama 3").FarExceeds(text, 1000))
}
