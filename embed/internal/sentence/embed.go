package sentence

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"

	"github.com/assay/assay/embed"
)

// A Transformer returns, for each sequence of ids, its tokens' last hidden
// states [tokens, width]. The longest sequence comes first.
type Transformer func(ctx context.Context, sequences [][]int) (states [][]float32, err error)

// Limits bound a batch of more than one text.
type Limits struct {
	Tokens  int
	Padding int // the tokens that it would take to give all the same length
}

// Embed embeds texts in batches, those of like length together.
func (p *Pipeline) Embed(ctx context.Context, texts []string, limits Limits, run Transformer) ([][]float32, error) {
	if p == nil {
		return nil, ErrNotLoaded
	}
	ids := make([][]int, len(texts))
	order := make([]int, len(texts))
	for i, text := range texts {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		var err error
		if ids[i], err = p.encode(text, p.maxTokens); err != nil {
			return nil, &embed.TextError{Index: i, Err: err}
		}
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(len(ids[b]), len(ids[a])) })

	vectors := make([][]float32, len(texts))
	for len(order) > 0 {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		sequences := limits.nextBatch(ids, order)
		batch := order[:len(sequences)]
		order = order[len(sequences):]
		states, err := run(ctx, sequences)
		if err != nil {
			return nil, err
		}
		for j, i := range batch {
			if vectors[i], err = p.pool(states[j], len(states[j])/len(ids[i])); err != nil {
				return nil, &embed.TextError{Index: i, Err: err}
			}
		}
	}
	return vectors, nil
}

// nextBatch returns as many sequences as fit, in the given order, and at least one.
func (l Limits) nextBatch(ids [][]int, order []int) (sequences [][]int) {
	longest := len(ids[order[0]])
	tokens := 0
	for n, i := range order {
		tokens += len(ids[i])
		if n > 0 && (tokens > l.Tokens || (n+1)*longest-tokens > l.Padding) {
			break
		}
		sequences = append(sequences, ids[i])
	}
	return sequences
}

func (p *Pipeline) encode(text string, limit int) ([]int, error) {
	text = p.prompt + text
	if p.lowercase {
		text = strings.ToLower(text)
	}
	ids, err := p.Tokenizer.EncodeAtMost(text, limit)
	if err == nil && len(ids) == 0 {
		err = errors.New("it has no tokens")
	}
	return ids, err
}

// CheckText reports a text that is cut, or of whose characters a third or more
// become the unknown token. It counts characters, since a whole sentence in a
// script without spaces can become a single unknown token.
func (p *Pipeline) CheckText(text string) error {
	if p == nil {
		return ErrNotLoaded
	}
	ids, err := p.encode(text, p.maxTokens+1)
	if err != nil {
		return embed.ErrUnreadable
	}
	if len(ids) > p.maxTokens {
		return embed.ErrTruncated
	}
	lost := characters(p.prompt+text) - characters(p.Tokenizer.Decode(ids)) // which leaves out the unknown token
	if lost > 0 && 3*lost >= characters(text) {
		return embed.ErrUnreadable
	}
	return nil
}

// characters counts the letters, digits and symbols, however they are composed.
func characters(text string) (n int) {
	for _, r := range norm.NFKD.String(text) {
		if unicode.In(r, unicode.Letter, unicode.Number, unicode.Symbol) {
			n++
		}
	}
	return n
}
