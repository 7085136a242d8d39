package tokenizer

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// A class is one of transformers' tokenizer classes. Each keeps only the
// vocabulary, merges and post-processor of tokenizer.json, and builds the rest anew.
type class struct {
	named   map[string]string // its special tokens, where the config is silent
	rebuild func(*file, *Config)
}

const endOfText = "<|endoftext|>"

var classes = map[string]class{
	"LlamaTokenizer":   {map[string]string{"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}, rebuildLlama},
	"GemmaTokenizer":   {map[string]string{"bos_token": "<bos>", "eos_token": "<eos>", "unk_token": "<unk>", "pad_token": "<pad>", "mask_token": "<mask>"}, rebuildGemma},
	"Qwen2Tokenizer":   {map[string]string{"eos_token": endOfText, "unk_token": endOfText, "pad_token": endOfText}, rebuildQwen2},
	"GPT2Tokenizer":    {map[string]string{"bos_token": endOfText, "eos_token": endOfText, "unk_token": endOfText}, rebuildGPT2},
	"GPTNeoXTokenizer": {map[string]string{"bos_token": endOfText, "eos_token": endOfText, "unk_token": endOfText, "pad_token": "<|padding|>"}, rebuildGPTNeoX},
}

// plainClass runs tokenizer.json as it is.
const plainClass = "TokenizersBackend"

// registered gives the class of a model type, and whether it overrules the one that the files declare.
var registered = map[string]struct {
	class     string
	overrules bool
}{
	"gemma2":      {"GemmaTokenizer", false},
	"gemma3":      {"GemmaTokenizer", false},
	"gemma3_text": {"GemmaTokenizer", false},
	"gpt2":        {"GPT2Tokenizer", false},
	"gpt_neox":    {"GPTNeoXTokenizer", false},
	"mistral":     {plainClass, true},
	"olmo2":       {plainClass, true},
	"phi3":        {plainClass, true},
	"qwen2":       {"Qwen2Tokenizer", true},
	"qwen3":       {"Qwen2Tokenizer", false},
}

// className returns the class that AutoTokenizer chooses.
func (c *Config) className(byteLevel bool) string {
	declared := strings.TrimSuffix(c.declaredClass, "Fast")
	own := registered[c.modelType]
	switch {
	case own.overrules:
		return own.class
	case declared == "PreTrainedTokenizer", declared == "LlamaTokenizer" && byteLevel:
		return plainClass
	}
	return cmp.Or(declared, own.class, plainClass)
}

// apply changes a file as its class and the config's added tokens do.
func (c *Config) apply(f *file, className string) {
	class, known := classes[className]
	rebuilds := known && f.Model != nil && f.Model.kind() == "BPE"
	if !rebuilds && className != plainClass {
		c.Warnings = append(c.Warnings, fmt.Sprintf("the tokenizer class %.60s is not implemented, so tokenizer.json is used as it is", className))
	}
	for name, content := range class.named {
		if _, ok := c.named[name]; !ok {
			c.named[name] = &addedToken{Content: content, Special: true}
		}
	}

	tokens := slices.DeleteFunc(f.AddedTokens, func(t *addedToken) bool { return t == nil || rebuilds && c.listsAdded })
	index := map[string]int{}
	for i, t := range tokens {
		index[t.Content] = i
	}
	add := func(t *addedToken, replace bool) {
		if i, ok := index[t.Content]; !ok {
			index[t.Content] = len(tokens)
			tokens = append(tokens, new(*t))
		} else if replace {
			special := t.Special || tokens[i].Special
			tokens[i] = new(*t)
			tokens[i].Special = special
		}
	}
	for _, id := range slices.Sorted(maps.Keys(c.added)) {
		add(c.added[id], c.listsAdded)
	}
	for _, t := range c.specialTokens() {
		add(t, false)
		tokens[index[t.Content]].Special = true
		if className == "Qwen2Tokenizer" {
			add(&addedToken{Content: t.Content, Special: true}, true)
		}
	}
	f.AddedTokens = tokens
	if rebuilds {
		f.Model = &modelSpec{Type: "BPE", Vocab: f.Model.Vocab, Merges: f.Model.Merges}
		class.rebuild(f, c)
	}
}

const spaceMark = "▁"

func rebuildLlama(f *file, c *Config) {
	f.Model.FuseUnknown = true
	f.Model.ByteFallback = true
	f.Normalizer = nil
	f.Decoder = unmarkSpaces()
	scheme := "never"
	if orTrue(c.prefixSpace) {
		scheme = "first"
		if c.legacy {
			scheme = "always"
		}
		f.Decoder.Decoders = append(f.Decoder.Decoders, decoderSpec{Type: "Strip", Content: " ", Start: 1})
	}
	f.PreTokenizer = &preTokenizerSpec{Type: "Metaspace", metaspace: metaspace{Replacement: spaceMark, PrependScheme: scheme, Split: new(false)}}
}

func rebuildGemma(f *file, c *Config) {
	f.Model.FuseUnknown = true
	f.Model.ByteFallback = true
	f.Model.Unknown = new(c.Named()["unk_token"])
	f.Normalizer = &normalizerSpec{Type: "Replace", Pattern: patternSpec{String: new(" ")}, Content: spaceMark}
	f.Decoder = unmarkSpaces()
	// The class splits at spaces, of which none is left: a file that does so too is as good.
	if p := f.PreTokenizer; p != nil && (p.Pattern.String == nil || *p.Pattern.String != " " || p.Invert) {
		f.PreTokenizer = nil
	}
}

func unmarkSpaces() *decoderSpec {
	replace := decoderSpec{Type: "Replace", Pattern: patternSpec{String: new(spaceMark)}, Content: " "}
	return &decoderSpec{Type: "Sequence", Decoders: []decoderSpec{replace, {Type: "ByteFallback"}, {Type: "Fuse"}}}
}

// rebuildGPT2 keeps a step that splits digits, such as SmolLM2's, which
// transformers 5 loses: the model was trained with it. A tokenizer that a
// trainer saved has lost it already, and so gives the trainer's ids.
func rebuildGPT2(f *file, c *Config) {
	steps := f.PreTokenizer.steps()
	rebuildByteLevel(f, c)
	if len(steps) == 2 && steps[0].Type == "Digits" {
		f.PreTokenizer = &preTokenizerSpec{Type: "Sequence", PreTokenizers: []preTokenizerSpec{steps[0], *f.PreTokenizer}}
		c.Warnings = append(c.Warnings, "tokenizer.json splits at digits, as the model learned and transformers 5 does not: for the ids of a run trained there, use the tokenizer that it saved")
	}
}

func rebuildByteLevel(f *file, c *Config) {
	f.Normalizer = nil
	f.PreTokenizer = &preTokenizerSpec{Type: "ByteLevel", metaspace: metaspace{AddPrefixSpace: cmp.Or(c.prefixSpace, new(false))}}
	f.Decoder = &decoderSpec{Type: "ByteLevel"}
}

func rebuildGPTNeoX(f *file, c *Config) {
	rebuildByteLevel(f, c)
	f.Normalizer = &normalizerSpec{Type: "NFC"}
	f.PostProcessor = nil
}

const qwen2Words = `(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`

func rebuildQwen2(f *file, c *Config) {
	rebuildByteLevel(f, c)
	f.Normalizer = &normalizerSpec{Type: "NFC"}
	f.PreTokenizer.UseRegex = new(false)
	words := preTokenizerSpec{Type: "Split", Pattern: patternSpec{Regex: new(qwen2Words)}, Behavior: isolated}
	f.PreTokenizer = &preTokenizerSpec{Type: "Sequence", PreTokenizers: []preTokenizerSpec{words, *f.PreTokenizer}}
}

// describe spells out all that decides the ids, but for the vocabulary and the
// merges, and alike whether a setting is stated or left to its default.
func (f *file) describe() string {
	var model modelSpec
	if f.Model != nil {
		model = *f.Model
		model.Type = model.kind()
		model.Vocab, model.Merges = nil, nil
	}
	var added []addedToken
	for _, t := range f.AddedTokens {
		if t != nil {
			added = append(added, addedToken{Content: t.Content, SingleWord: t.SingleWord, LStrip: t.LStrip, RStrip: t.RStrip, Normalized: t.Normalized})
		}
	}
	around, _ := newPostProcessor(f.PostProcessor) // building reports the error
	text, _ := json.Marshal([]any{model, added, f.Normalizer, f.PreTokenizer.steps(), fmt.Sprint(around)})
	return string(text)
}

// steps returns the steps of a pre-tokeniser, with their defaults filled in.
func (s *preTokenizerSpec) steps() (steps []preTokenizerSpec) {
	if s == nil {
		return nil
	}
	if s.Type == "Sequence" {
		for i := range s.PreTokenizers {
			steps = append(steps, s.PreTokenizers[i].steps()...)
		}
		return steps
	}
	step := *s
	step.UseRegex = new(orTrue(s.UseRegex))
	step.AddPrefixSpace = new(orTrue(s.AddPrefixSpace))
	step.Split = new(orTrue(s.Split))
	return append(steps, step)
}
