package lm

import (
	"cmp"
	"slices"

	"github.com/assay/assay/internal/chat"
	"github.com/assay/assay/probe"
)

// plain returns the ids of a text that begins a sample, with the tokenizer's BOS.
func (e *encoding) plain(text string) ([]int, error) {
	if e.huge(text) {
		return nil, e.farTooLong()
	}
	e.checkMarkers(text)
	ids, err := e.Encode(text)
	bos, added := e.tokenizer.BOS()
	switch twice := len(ids) > 1 && ids[0] == ids[1]; {
	case twice && added && ids[0] == bos && e.logged():
		e.assume("the prompt has its own BOS, so it is not given two BOS tokens")
		return ids[1:], nil
	case twice && (added && ids[0] == bos || slices.Contains(e.config.BOS, ids[0])):
		e.warn("the text begins with two BOS tokens")
	}
	return ids, err
}

// logged reports whether the completion was sampled after the prompt, and not written with it.
func (e *encoding) logged() bool {
	return e.sample.Form == probe.Rendered || e.sample.Form == probe.Stripped
}

// assume says what was taken for granted of a log that says little about itself.
func (e *encoding) assume(what string) {
	if e.sample.End == "" {
		e.warn(what)
	}
}

func (e *encoding) addText() error {
	s := e.sample
	whole, err := e.plain(s.Prompt + s.Completion)
	if err != nil {
		return err
	}
	prompt, err := e.plain(s.Prompt)
	if err != nil {
		return err
	}
	// The whole is tried first, since some tokenizers put a space before a text of its own.
	n := min(len(prompt), len(whole))
	completion := whole[n:]
	switch spans := !slices.Equal(prompt, whole[:n]); {
	case spans && e.logged():
		e.assume("a token spans the join of prompt and completion if they are one text, so they are tokenised apart, as in sampling")
		completion, err = e.bare(s.Completion)
	case spans:
		e.warn("a token spans the join of prompt and completion")
		prompt = whole[:n]
	}
	if completion = e.toLimit(completion, chat.Turn{Text: s.Completion}, 0); e.ended(len(completion), probe.CutOff) {
		var ending string
		if template, err := e.template(probe.Conversation{}); err == nil && e.isRendered(s.Prompt) {
			ending = template.EndToken()
		}
		end, endErr := e.endIDs(ending)
		if last := completion[max(0, len(completion)-len(end)):]; !slices.Equal(last, end) {
			completion = append(completion, end...)
		}
		err = cmp.Or(err, endErr)
	}
	e.parts = []probe.Tokens{probe.Complete(prompt, completion)}
	return err
}
