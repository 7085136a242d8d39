package lm

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/assay/assay/internal/hub"
	"github.com/assay/assay/internal/tokenizer"
	"github.com/assay/assay/probe"
)

// ErrTooLong reports a sample with more tokens than [Model.ContextLength].
var ErrTooLong = errors.New("longer than the model's context")

// loadText is called by Load, once the config has been read.
func (m *Model) loadText(ctx context.Context, repo *hub.Repo, opts Options) (err error) {
	own := func(name string) (string, error) {
		path, err := repo.File(ctx, name)
		if name == "tokenizer_config.json" && errors.Is(err, hub.ErrNotCached) {
			m.warnings = append(m.warnings, "tokenizer_config.json is not in the cache and cannot be fetched, so tokenizer.json is used as it is")
		}
		return path, err
	}
	folder := tokenizer.Folder(own)
	m.tokenizerPath = opts.Tokenizer
	if opts.Tokenizer != "" {
		folder = tokenizer.Dir(filepath.Dir(opts.Tokenizer))
	} else if m.tokenizerPath, err = repo.File(ctx, "tokenizer.json"); err != nil {
		return err
	}
	config, err := tokenizer.ReadConfig(folder)
	if err != nil {
		return err
	}
	if m.tokenizer, m.textDigest, err = tokenizer.LoadWith(m.tokenizerPath, config); err != nil {
		return err
	}
	m.warnings = append(m.warnings, config.Warnings...)
	m.named = config.Named()
	if err := m.loadChat(folder, config.Templates); err != nil || m.HasChatTemplate() || opts.Tokenizer == "" {
		return err
	}
	// A tokenizer that comes without a chat template leaves the model its own.
	if config, err = tokenizer.ReadConfig(own); err != nil {
		return err
	}
	if len(m.named) == 0 {
		m.named = config.Named()
	}
	return m.loadChat(own, config.Templates)
}

// Encode returns the token ids of a text, with the special tokens, such as BOS,
// that the tokenizer puts around any text.
func (m *Model) Encode(text string) ([]int, error) {
	if !m.loaded() {
		return nil, errNotLoaded
	}
	return m.tokenizer.Encode(text)
}

// Decode returns the text of token ids, without the special ones.
func (m *Model) Decode(tokens []int) string {
	if !m.loaded() {
		return ""
	}
	return m.tokenizer.Decode(tokens)
}

// Pieces returns the text of each id, special tokens included. Where tokens
// split a character, the last of them has it.
func (m *Model) Pieces(ids []int) []string {
	if !m.loaded() {
		return make([]string, len(ids))
	}
	return m.tokenizer.Pieces(ids)
}

// Tokens returns the [Model.Pieces] of a text's ids.
func (m *Model) Tokens(text string) ([]string, error) {
	ids, err := m.Encode(text)
	if err != nil {
		return nil, err
	}
	return m.Pieces(ids), nil
}

// Tokenize encodes the prompt and completion as one text. If the prompt alone
// has n tokens, all but the first n are scored, and there may be none.
//
// A sample longer than the context is an [ErrTooLong], which is found without
// reading much more of it than would fit.
func (m *Model) Tokenize(sample probe.Text) (_ probe.Tokens, warnings []string, _ error) {
	if !m.loaded() {
		return probe.Tokens{}, nil, errNotLoaded
	}
	text := sample.Prompt + sample.Completion
	if m.tokenizer.FarExceeds(text, m.ContextLength()) {
		return probe.Tokens{}, nil, m.tooLong()
	}
	ids, err := m.Encode(text)
	if err != nil {
		return probe.Tokens{}, nil, err
	}
	if len(ids) > m.ContextLength() {
		return probe.Tokens{}, nil, m.tooLong()
	}
	prompt, err := m.Encode(sample.Prompt)
	if err != nil {
		return probe.Tokens{}, nil, err
	}
	if len(prompt) >= len(ids) {
		return probe.Complete(ids, nil), nil, nil
	}
	if !slices.Equal(prompt, ids[:len(prompt)]) {
		warnings = append(warnings, "a token spans the join of prompt and completion")
	}
	return probe.Complete(ids[:len(prompt)], ids[len(prompt):]), append(warnings, m.mismatchWarnings(text, ids)...), nil
}

func (m *Model) tooLong() error { return fmt.Errorf("%w of %d tokens", ErrTooLong, m.ContextLength()) }

var chatMarker = regexp.MustCompile(`<\|\w{1,32}\|>`)

// mismatchWarnings returns the signs that a text was written for another tokenizer.
func (m *Model) mismatchWarnings(text string, ids []int) (warnings []string) {
	bos, added := m.tokenizer.BOS()
	if len(ids) > 1 && ids[0] == ids[1] && (added && ids[0] == bos || slices.Contains(m.config.BOS, ids[0])) {
		warnings = append(warnings, "the text begins with two BOS tokens")
	}
	for _, marker := range slices.Compact(slices.Sorted(slices.Values(chatMarker.FindAllString(text, -1)))) {
		if _, ok := m.tokenizer.ID(marker); !ok {
			warnings = append(warnings, fmt.Sprintf("the chat marker %s is no token of this model", marker))
		}
	}
	return warnings
}

// encodeSample returns a sample's tokens, and the part of its reading that is known before it is run.
func (m *Model) encodeSample(sample probe.Text) (probe.Tokens, probe.Reading, error) {
	tokens, warnings, err := m.Tokenize(sample)
	r := probe.Reading{Positions: len(tokens.IDs), Start: slices.Index(tokens.Scored, true)}
	switch {
	case errors.Is(err, ErrTooLong):
		return tokens, probe.Reading{Skip: err}, nil
	case err != nil:
	case r.Start < 0:
		r.Start = r.Positions
		r.Skip = errors.New("the completion has no tokens")
	case r.Start == 0:
		r.Skip = errors.New("the prompt has no tokens, so nothing predicts the completion's first")
	default:
		r.Warnings = warnings
		err = m.checkTokens(tokens.IDs)
	}
	return tokens, r, err
}
