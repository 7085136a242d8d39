package lm

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/assay/assay/internal/chat"
	"github.com/assay/assay/internal/parts"
	"github.com/assay/assay/probe"
)

// ErrTooLong reports tokens that do not fit [Model.ContextLength], or a sample
// that is too long even to be read in parts.
var ErrTooLong = errors.New("longer than the model's context")

func (m *Model) tooLong() error { return fmt.Errorf("%w of %d tokens", ErrTooLong, m.ContextLength()) }

// maxTokens bounds a sample, so that a huge one is refused after little work.
func (m *Model) maxTokens() int { return max(m.ContextLength(), 1<<18) }

// huge reports a text beyond maxTokens. No real one averages 32 bytes a token, so those need no counting.
func (m *Model) huge(text string) bool {
	return len(text) > 32*m.maxTokens() || m.tokenizer.FarExceeds(text, m.maxTokens())
}

func (m *Model) farTooLong() error {
	return fmt.Errorf("%w, and than the limit of %d tokens for reading in parts", m.tooLong(), m.maxTokens())
}

// Tokenize returns the tokens that the model saw and wrote. They are the prompt as
// a trainer renders it, then the completion as it was logged, then an end token if
// the model wrote one. What it wrote is scored, and there may be nothing.
//
// In a conversation, each of the model's turns is read after the template's rendering of
// the messages before it. Where the template rewrites an earlier turn, as by dropping
// its reasoning, the tokens have [probe.Tokens.Breaks]. So do those of a sample that
// is longer than the context, whose parts overlap.
//
// Beyond 262,144 tokens, or the context if that is more, a sample is an [ErrTooLong].
// No chat template, or one that we cannot run as transformers does, is an [errors.ErrUnsupported].
func (m *Model) Tokenize(sample probe.Sample) (_ probe.Tokens, warnings []string, err error) {
	if !m.loaded() {
		return probe.Tokens{}, nil, errNotLoaded
	}
	e := &encoding{Model: m, sample: sample}
	switch e.resolve(); {
	case len(sample.IDs) > 0:
		e.parts, err = parts.Split(sample.Tokens)
	case e.sample.Messages != nil:
		err = e.addChat()
	default:
		err = e.addText()
	}
	if err != nil {
		return probe.Tokens{}, nil, err
	}
	var windows []probe.Tokens
	for _, part := range e.parts {
		if len(part.IDs) > m.maxTokens() {
			return probe.Tokens{}, nil, m.farTooLong()
		}
		if len(part.IDs) > m.ContextLength() {
			e.warn("it is longer than the model's context, so its scored tokens are read with as much before them as fits")
		}
		windows = append(windows, m.windows(part)...)
	}
	return parts.Join(windows), e.warnings, nil
}

// TokenizePrompt returns the tokens after which the model writes, for [Adapted.GenerateTokens]:
// those of a sample's prompt, or of all its messages. More than fit the context are an [ErrTooLong].
func (m *Model) TokenizePrompt(sample probe.Sample) (ids []int, err error) {
	if !m.loaded() {
		return nil, errNotLoaded
	}
	sample.Completion = ""
	e := &encoding{Model: m, sample: sample}
	switch e.resolve(); {
	case len(sample.IDs) > 0:
		ids = sample.IDs[:min(len(sample.IDs), slices.Index(append(slices.Clone(sample.Scored), true), true))]
	case e.sample.Messages == nil:
		ids, err = e.plain(sample.Prompt)
	case sample.Messages == nil: // less the answer that resolve added
		e.sample.Messages = e.sample.Messages[:e.sample.Context]
		fallthrough
	default:
		ids, err = e.chatPrompt()
	}
	if len(ids) > m.ContextLength() {
		return nil, m.tooLong()
	}
	return ids, err
}

// An encoding is a sample on its way to tokens.
type encoding struct {
	*Model
	sample   probe.Sample
	parts    []probe.Tokens
	warnings []string
}

func (e *encoding) warn(warning string) {
	if !slices.Contains(e.warnings, warning) {
		e.warnings = append(e.warnings, warning)
	}
}

// resolve makes a conversation of a plain prompt that stands for one.
func (e *encoding) resolve() {
	s := &e.sample
	if len(s.Messages) == 0 {
		s.Messages = nil
	}
	if len(s.IDs) > 0 || s.Messages != nil || !e.HasChatTemplate() {
		return
	}
	switch {
	case s.Form == probe.UserMessage && !e.isRendered(s.Prompt):
		s.Messages = []probe.Message{{Role: "user", Content: s.Prompt}}
	case s.Form == probe.Stripped && !e.isRendered(s.Prompt):
		restored, ok := e.restore(s.Prompt, s.Arguments)
		if !ok {
			e.warn("no messages render to the logged input with this model's chat template, so it is read as plain text")
			return
		}
		s.Conversation = restored
	default:
		return
	}
	s.Context = len(s.Messages)
	s.Messages = append(s.Messages, probe.Message{Role: "assistant", Content: s.Completion})
}

// isRendered reports whether a prompt has been through a chat template: it then has a special token.
func (m *Model) isRendered(prompt string) bool {
	const enough = 4096
	ids, _ := m.tokenizer.EncodeBare(strings.ToValidUTF8(prompt[:min(len(prompt), enough)], "")) // an error comes again when all of it is encoded
	for i, piece := range m.Pieces(ids) {
		if strings.TrimSpace(piece) != "" && m.Decode(ids[i:i+1]) == "" && strings.Contains(prompt, piece) {
			return true
		}
	}
	return false
}

// bare returns a text's ids, with no special token added.
func (e *encoding) bare(text string) ([]int, error) {
	if e.huge(text) {
		return nil, e.farTooLong()
	}
	e.checkMarkers(text)
	return e.tokenizer.EncodeBare(text)
}

var chatMarker = regexp.MustCompile(`<\|\w{1,32}\|>`)

// checkMarkers warns of the signs that a text was written for another tokenizer.
func (e *encoding) checkMarkers(text string) {
	const enough = 16
	for _, marker := range chatMarker.FindAllString(text, -1) {
		if _, ok := e.tokenizer.ID(marker); !ok && len(e.warnings) < enough {
			e.warn(fmt.Sprintf("the chat marker %s is no token of this model", marker))
		}
	}
}

// add appends ids to the last part.
func (e *encoding) add(ids []int, scored bool) {
	part := &e.parts[len(e.parts)-1]
	part.IDs = append(part.IDs, ids...)
	part.Scored = append(part.Scored, slices.Repeat([]bool{scored}, len(ids))...)
}

// ended reports whether an end token follows a completion of so many tokens.
func (e *encoding) ended(written int, unknown probe.End) bool {
	return cmp.Or(e.sample.End, unknown) == probe.Ended && (e.sample.MaxTokens <= 0 || written < e.sample.MaxTokens)
}

// toLimit returns the ids of a last text, after so many were written. If the text stops just short of the limit, it may
// have been cut there all the same: white space makes fewer tokens at a text's end than within it, and a log may drop the rest.
func (e *encoding) toLimit(ids []int, turn chat.Turn, written int) []int {
	const closing = 2 // the tokens of a newline and a tag
	room := e.sample.MaxTokens - written
	if turn.Calls && room > 0 && len(ids) > room && len(ids) <= room+closing {
		return ids[:room]
	}
	if len(ids) >= room || turn.Rest == "" && strings.TrimRight(turn.Text, " \t\n") == turn.Text {
		return ids
	}
	if longer, _ := e.bare(turn.Text + turn.Rest + "x"); len(longer) > room { // on an error it is empty
		return longer[:room]
	}
	return ids
}

// endIDs returns the ids of a template's ending or, if that is empty, the model's own end token.
func (e *encoding) endIDs(ending string) ([]int, error) {
	if ending != "" {
		return e.bare(ending)
	}
	if id, ok := e.tokenizer.ID(e.named["eos_token"]); ok && (len(e.config.EOS) == 0 || slices.Contains(e.config.EOS, id)) {
		return []int{id}, nil
	}
	return e.config.EOS[:min(1, len(e.config.EOS))], nil
}

func (e *encoding) chatPrompt() ([]int, error) {
	template, err := e.template(e.sample.Conversation)
	if err != nil {
		return nil, err
	}
	text, err := template.Prompt(e.sample.Conversation)
	if err != nil {
		return nil, err
	}
	return e.bare(text)
}

func (e *encoding) addChat() error {
	const maxTurns = 1024 // each renders all that came before it
	template, err := e.template(e.sample.Conversation)
	if err != nil {
		return err
	}
	var turns, total, written int // written counts from the first turn, as a trainer's limit does
	var lastEnd string
	warnings, err := template.Turns(e.sample.Conversation, func(turn chat.Turn) error {
		if !turn.Continues {
			e.parts, lastEnd = append(e.parts, probe.Tokens{}), ""
		}
		// The context goes on from the last end, so it must not be tokenised as the start of a text.
		context, contextErr := e.bare(lastEnd + turn.Context)
		overlap, _ := e.bare(lastEnd)
		text, textErr := e.bare(turn.Text)
		end, endErr := e.endIDs(turn.End)
		if err := cmp.Or(contextErr, textErr, endErr); err != nil {
			return err
		}
		context = context[min(len(overlap), len(context)):]
		if turn.Continues {
			written += len(context)
		}
		if turn.Last {
			text = e.toLimit(text, turn, written)
		}
		if written += len(text); turn.Last && !e.ended(written, probe.Ended) {
			end = nil
		}
		e.add(context, false)
		e.add(append(text, end...), true)
		lastEnd, written = turn.End, written+len(end)
		if turns, total = turns+1, total+len(context)+len(text); turns > maxTurns {
			return fmt.Errorf("%w, or has more than the limit of %d turns", ErrTooLong, maxTurns)
		} else if total > 16*e.maxTokens() {
			return e.farTooLong()
		}
		return nil
	})
	e.warnings = append(e.warnings, warnings...)
	if err == nil && turns == 0 {
		var prompt []int
		prompt, err = e.chatPrompt()
		e.parts = []probe.Tokens{probe.Complete(prompt, nil)}
	}
	return err
}
