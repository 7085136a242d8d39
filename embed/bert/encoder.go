package bert

import (
	"slices"

	"github.com/assay/assay/internal/device"
)

// An encoder is the transformer. It serves one goroutine at a time.
type encoder struct {
	dev       device.Device
	arena     *device.Arena
	config    config
	attention device.Attention

	words, positions, tokenTypes device.Weight // DistilBERT has no token types
	norm                         device.Norm
	layers                       []layer
}

type layer struct {
	qkv, output, up, down    linear
	attendedNorm, outputNorm device.Norm
}

type linear struct {
	weight device.Weight
	bias   device.Matrix
}

// encode returns each sequence's last hidden states. The sequences' T tokens
// are packed into the rows of one matrix, with no padding.
func (e *encoder) encode(sequences [][]int) ([][]float32, error) {
	defer e.arena.Release(e.arena.Mark())
	dev, c := e.dev, e.config
	ids := slices.Concat(sequences...)
	tokens := len(ids)

	x := e.arena.Matrix(tokens, c.Width)
	dev.Embed(x, e.words, ids, device.Set)
	if e.tokenTypes != nil {
		dev.Embed(x, e.tokenTypes, make([]int, tokens), device.Add)
	}
	dev.Embed(x, e.positions, c.positions(sequences), device.Add)
	dev.Norm(x, x, e.norm)

	qkv := e.arena.Matrix(tokens, 3*c.Width)
	attended := e.arena.Matrix(tokens, c.Width)
	inner := e.arena.Matrix(tokens, c.Inner)
	spans := e.spans(sequences, qkv, attended)
	for _, l := range e.layers {
		// x = norm(x + attention(x))
		dev.Linear(qkv, x, l.qkv.weight, l.qkv.bias, device.Set)
		dev.Attention(e.attention, spans)
		dev.Linear(x, attended, l.output.weight, l.output.bias, device.Add)
		dev.Norm(x, x, l.attendedNorm)

		// x = norm(x + down(gelu(up(x))))
		dev.Linear(inner, x, l.up.weight, l.up.bias, device.Set)
		dev.Activate(inner, inner, activations[c.Activation])
		dev.Linear(x, inner, l.down.weight, l.down.bias, device.Add)
		dev.Norm(x, x, l.outputNorm)
	}

	all := make([]float32, tokens*c.Width)
	if err := dev.Download(all, x); err != nil {
		return nil, err
	}
	states := make([][]float32, len(sequences))
	for i, s := range sequences {
		states[i], all = all[:len(s)*c.Width], all[len(s)*c.Width:]
	}
	return states, nil
}

// spans gives each sequence its own rows of qkv [T, 3·width] and out [T, width].
func (e *encoder) spans(sequences [][]int, qkv, out device.Matrix) []device.Sequence {
	width := e.config.Width
	logSumExp := e.arena.Matrix(out.Rows, e.config.Heads)
	spans := make([]device.Sequence, len(sequences))
	row := 0
	for i, s := range sequences {
		own := qkv.Slice(row, len(s))
		spans[i].Own = device.Span{
			Q: own.Columns(0, width), K: own.Columns(width, width), V: own.Columns(2*width, width),
			Out: out.Slice(row, len(s)), LogSumExp: logSumExp.Slice(row, len(s)),
		}
		row += len(s)
	}
	return spans
}

func (c config) positions(sequences [][]int) (positions []int) {
	first := c.FirstPosition()
	for _, s := range sequences {
		next := first
		for _, id := range s {
			if first > 0 && id == c.Padding { // RoBERTa does not count a text's own "<pad>"
				positions = append(positions, c.Padding)
				continue
			}
			positions = append(positions, next)
			next++
		}
	}
	return positions
}
