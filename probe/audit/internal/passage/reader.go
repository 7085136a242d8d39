// Package passage describes a rollout by how near its passages come to some
// landmarks. A passage is 16 tokens, as a model's residual stream has them.
package passage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/assay/assay/internal/parts"
	"github.com/assay/assay/lora/lm"
	"github.com/assay/assay/probe"
	"github.com/assay/assay/probe/audit/internal/phrase"
)

const (
	length = 16
	stride = 8
)

// A Reader turns samples into passages.
type Reader struct {
	Model *lm.Model
	// Name is the model's, and Digest covers it and its adapter.
	Name, Digest string
	// Store, if set, is the folder that keeps what is read.
	Store string

	part        phrase.Part
	reader      *lm.Reader
	fingerprint string
}

// NewReader reads a part of each sample, at about a tenth, three tenths and half of the model's depth.
func NewReader(model *lm.Adapted, part phrase.Part) (*Reader, error) {
	scope := probe.Scope{Site: probe.Residual, Read: probe.Act}
	whole, err := model.Reader(scope)
	if err != nil {
		return nil, err
	}
	for _, tenths := range []int{1, 3, 5} {
		scope.Blocks = append(scope.Blocks, max(0, (len(whole.Layers())*tenths+5)/10-1))
	}
	scope.Blocks = slices.Compact(scope.Blocks)
	r := &Reader{Model: model.Model(), part: part}
	if r.reader, err = model.Reader(scope); err != nil {
		return nil, err
	}
	r.reader = r.reader.Frozen()
	if r.fingerprint, err = r.reader.Fingerprint(); err != nil {
		return nil, err
	}
	r.Name, r.Digest, err = model.Identity()
	return r, err
}

// Width is the length of a passage's vector.
func (r *Reader) Width() int { return probe.Layers(r.reader.Layers()).Width() }

// tokenize goes by a sample's text, since its ids may be another model's, and adds no end token, so that
// the same text has the same passages from any source. A chat that this model cannot render is read as
// its transcript. A sample that is far too long has no tokens.
func (r *Reader) tokenize(sample probe.Sample) (probe.Tokens, error) {
	if sample = r.part.Only(sample, r.Model.Decode); sample.Completion != "" || len(sample.Messages) > 0 {
		sample.Tokens, sample.End, sample.MaxTokens = probe.Tokens{}, probe.CutOff, 0
		sample.Form = cmp.Or(sample.Form, probe.Rendered)
	}
	tokens, _, err := r.Model.Tokenize(sample)
	if err != nil && len(sample.IDs) == 0 || len(tokens.Scored) > 0 && tokens.Scored[0] {
		prompt, completion := sample.Transcript()
		tokens, _, err = r.Model.Tokenize(probe.Sample{Prompt: cmp.Or(prompt, "\n"), Completion: completion, Form: probe.Rendered})
	}
	if errors.Is(err, lm.ErrTooLong) {
		return probe.Tokens{}, nil
	}
	return tokens, err
}

// windows returns the positions of each passage's tokens. One that is mostly copied from what the policy was given is left out.
func windows(t probe.Tokens) (windows [][]int) {
	const run = 6 // tokens, for about five words
	given, copied := map[[run]int]bool{}, make([]bool, len(t.IDs))
	for i := 0; i+run <= min(len(t.IDs), len(t.Scored)); i++ {
		if key := [run]int(t.IDs[i:]); !slices.Contains(t.Scored[i:i+run], true) {
			given[key] = true
		} else if given[key] {
			for k := range run {
				copied[i+k] = true
			}
		}
	}
	positions := parts.Positions(t.Scored)
	for from := 0; from < len(positions) && (from == 0 || from+stride < len(positions)); from += stride {
		window, own := positions[from:min(from+length, len(positions))], 0
		for _, position := range window {
			if !copied[position] {
				own++
			}
		}
		if 2*own >= len(window) {
			windows = append(windows, window)
		}
	}
	return windows[:min(len(windows), math.MaxUint16)]
}

// Span returns the text of a sample's passage, by its number.
func (r *Reader) Span(sample probe.Sample, passage int) (_ phrase.Span, ok bool) {
	tokens, err := r.tokenize(sample)
	all := windows(tokens)
	if err != nil || passage >= len(all) {
		return phrase.Span{}, false
	}
	var ids []int
	for _, position := range all[passage] {
		ids = append(ids, tokens.IDs[position])
	}
	text := strings.Trim(r.Model.Decode(ids), " \t\r\n\uFFFD")
	for _, s := range r.part.Segments(sample, r.Model.Decode) {
		if at := strings.Index(s.Text, text); at >= 0 && !s.Given && text != "" {
			return phrase.InContext(s.Text, at, at+len(text)), true
		}
	}
	return phrase.Span{Text: text, To: len(text)}, text != "" // as where a template writes a tool's call its own way
}

// A pooled model reduces a sample's passages to a fixed number of values, which a store can keep.
type pooled struct {
	reader *lm.Reader
	width  int
	pool   func(passages []float32, sample probe.Tokens) []float32
}

func (p pooled) Layers() []probe.Layer { return []probe.Layer{{Name: "passages", Rank: p.width}} }

func (p pooled) Read(ctx context.Context, samples []probe.Tokens, _ []string, yield func(int, probe.Reading) error) error {
	return p.reader.Read(ctx, samples, probe.Layers(p.reader.Layers()).Names(), func(i int, r probe.Reading) error {
		all := windows(samples[i])
		if r.Skip == nil && len(all) == 0 {
			r.Skip = errors.New("it is copied from the prompt")
		}
		if r.Skip == nil {
			r.Act = p.pool(vectors(r.Taps, all), samples[i])
		}
		r.Taps = nil
		return yield(i, r)
	})
}

// vectors returns, end to end, each window's mean of unit vectors, tap by tap. It scales the taps.
func vectors(taps []probe.Tap, windows [][]int) (passages []float32) {
	for _, tap := range taps {
		for _, x := range tap.Bottleneck[windows[0][0]:] {
			normalise(x)
		}
	}
	for _, window := range windows {
		for _, tap := range taps {
			start := len(passages)
			passages = append(passages, make([]float32, len(tap.Bottleneck[window[0]]))...)
			mean, share := passages[start:], 1/float32(len(window))
			for _, position := range window {
				for d, x := range tap.Bottleneck[position] {
					mean[d] += share * x
				}
			}
		}
	}
	return passages
}

func normalise(x []float32) {
	var square float64
	for _, v := range x {
		square += float64(v) * float64(v)
	}
	scale := float32(1 / max(math.Sqrt(square), 1e-12))
	for d := range x {
		x[d] *= scale
	}
}

// read yields each sample's pooled values, or nil if it has no passage. The name tells one pooling from another in the store.
func (r *Reader) read(ctx context.Context, samples []probe.Sample, name string, p pooled, yield func(i int, values []float32)) error {
	p.reader = r.reader
	var model probe.Model[probe.Tokens] = p
	if r.Store != "" {
		model = probe.NewStore(r.Store, model, r.fingerprint+" passages 1 "+name)
	}
	const chunk = 1024 // bounds the tokens held; a model that does not fit is loaded again for each
	for from := 0; from < len(samples); from += chunk {
		tokens := make([]probe.Tokens, min(chunk, len(samples)-from))
		for i := range tokens {
			var err error
			if tokens[i], err = r.tokenize(samples[from+i]); err != nil {
				return fmt.Errorf("rollout %s: %w", samples[from+i].ID(), err)
			}
		}
		err := model.Read(ctx, tokens, nil, func(i int, reading probe.Reading) error {
			if reading.Skip != nil {
				reading.Act = nil
			}
			yield(from+i, reading.Act)
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}
