package pinning

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/assay/assay/lora/lm"
	"github.com/assay/assay/probe"
)

// A Model is a language model with its adapter: a [Checkpoint], package lora/lm's
// Adapted, or for plain text and the default scope any other.
type Model interface {
	probe.Model[probe.Text]

	// Fingerprint changes with the weights, the adapter and the precision.
	Fingerprint() (string, error)
}

// languageModel is what package lora/lm offers beyond a [Model].
type languageModel interface {
	Reader(probe.Scope) (*lm.Reader, error)
	Model() *lm.Model
}

// A reader runs samples of any kind through a model and its store.
type reader struct {
	// text is set only for the default scope. Plain text then goes to the model
	// untokenised, so that its key in a store is that of the text.
	text   probe.Model[probe.Text]
	tokens probe.Model[probe.Tokens] // nil unless the model is one of package lora/lm
	model  *lm.Model                 // likewise

	layers      probe.Layers
	fingerprint string
	store       string

	reused int
	saved  time.Duration
}

func newReader(model Model, scope probe.Scope, store string) (r *reader, err error) {
	if c, ok := model.(*Checkpoint); model == nil || ok && (c == nil || c.Adapted == nil) {
		return nil, errors.New("there is no model to read")
	}
	if err := scope.Check(); err != nil {
		return nil, err
	}
	r = &reader{store: store}
	isDefault := cmp.Or(scope.Site, probe.Adapter) == probe.Adapter && cmp.Or(scope.Read, probe.Both) == probe.Both && len(scope.Blocks) == 0
	if isDefault {
		r.text = model
	}
	language, ok := model.(languageModel)
	if !ok && !isDefault {
		return nil, errNeedsLM
	}
	if !ok {
		r.layers = model.Layers()
		r.fingerprint, err = model.Fingerprint()
		return r, err
	}
	tokens, err := language.Reader(scope)
	if err != nil {
		return nil, err
	}
	r.tokens = tokens
	r.model = language.Model()
	r.layers = tokens.Layers()
	r.fingerprint, err = tokens.Fingerprint()
	return r, err
}

// A sample is ready for a model.
type sample struct {
	text     probe.Text
	tokens   *probe.Tokens // nil if the model is to read the text
	warnings []string
	skip     error
}

// prepare tokenises a rollout, unless the model is to read its plain text. A fault
// of this rollout alone goes into its skip, and one that all would share is an error.
func (r *reader) prepare(rollout Rollout) (s sample, err error) {
	s.text = rollout.Text
	var tokens probe.Tokens
	switch {
	case rollout.Tokens == nil && rollout.Conversation == nil && r.text != nil:
		return s, nil
	case r.model == nil:
		return s, errNeedsLM
	case rollout.Tokens != nil:
		tokens = *rollout.Tokens
	case rollout.Conversation == nil:
		tokens, s.warnings, s.skip = r.model.Tokenize(rollout.Text)
	case !r.model.HasChatTemplate():
		return s, errors.New("there are conversations to read, and the model has no chat template: name the instruction-tuned model that wrote them")
	default:
		tokens, s.warnings, s.skip = r.model.TokenizeChat(*rollout.Conversation)
	}
	if errors.Is(s.skip, errors.ErrUnsupported) {
		return s, s.skip
	}
	s.tokens = &tokens
	return s, nil
}

var errNeedsLM = errors.New("conversations, token ids, scopes and peaks need a model of package lora/lm")

func (r *reader) prepareAll(ctx context.Context, rollouts []Rollout) (samples []sample, err error) {
	samples = make([]sample, len(rollouts))
	for i, rollout := range rollouts {
		samples[i], err = r.prepare(rollout)
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return nil, err
		}
	}
	return samples, nil
}

// read is [probe.Probe.Read]. It hands each batch of consecutive texts, or of tokens, to its model.
func (r *reader) read(ctx context.Context, samples []sample, taps []string, yield func(int, probe.Reading) error) error {
	for first := 0; first < len(samples); {
		batch := samples[first:]
		isText := samples[first].tokens == nil
		if end := slices.IndexFunc(batch, func(s sample) bool { return (s.tokens == nil) != isText }); end > 0 {
			batch = batch[:end]
		}
		finish := func(i int, reading probe.Reading) error {
			reading.Skip = cmp.Or(batch[i].skip, reading.Skip) // one that could not be tokenised has no tokens
			reading.Warnings = slices.Concat(batch[i].warnings, reading.Warnings)
			return yield(first+i, reading)
		}
		var err error
		if isText {
			texts := apply(batch, func(s sample) probe.Text { return s.text })
			err = readThrough(ctx, r, r.text, probe.NewStore(r.store, r.text, r.fingerprint), texts, taps, finish)
		} else {
			tokens := apply(batch, func(s sample) probe.Tokens { return *s.tokens })
			err = readThrough(ctx, r, r.tokens, probe.NewTokenStore(r.store, r.tokens, r.fingerprint), tokens, taps, finish)
		}
		if err != nil {
			return err
		}
		first += len(batch)
	}
	return nil
}

type store[S any] interface {
	probe.Model[S]
	Reused() (int, time.Duration)
}

func readThrough[S any](ctx context.Context, r *reader, model probe.Model[S], store store[S], samples []S, taps []string, yield func(int, probe.Reading) error) error {
	if r.store != "" {
		model = store
	}
	err := probe.New(model).Read(ctx, samples, taps, yield)
	reused, saved := store.Reused()
	r.reused += reused
	r.saved += saved
	return err
}
