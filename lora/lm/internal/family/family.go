// Package family reads a model's config.json as transformers does, and says
// which sublayers it describes. Each family is one file, and a row of the table here.
package family

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/assay/assay/lora/lm/internal/engine"
)

// families are keyed by model_type.
var families = map[string]func(*keys) *Config{
	"gemma2":      gemma2,
	"gemma3":      gemma3WithImages,
	"gemma3_text": gemma3,
	"gpt2":        gpt2,
	"gpt_neox":    gptNeoX,
	"llama":       llama,
	"mistral":     mistral,
	"olmo2":       olmo2,
	"phi3":        phi3,
	"qwen2":       qwen2,
	"qwen3":       qwen3,
	"smollm3":     smolLM3,
}

// ErrUnsupported reports a family, or a setting that changes the mathematics,
// that is not implemented. It is an [errors.ErrUnsupported].
var ErrUnsupported unsupportedError

type unsupportedError struct{}

func (unsupportedError) Error() string { return "not supported" }
func (unsupportedError) Unwrap() error { return errors.ErrUnsupported }

// A Config is what config.json says.
type Config struct {
	engine.Architecture
	BOS, EOS []int
	Warnings []string

	// NeedsFP32 says that bf16 is too coarse for the family's published weights.
	NeedsFP32 bool

	// Renames gives, for a prefix of a tensor's name in the files, the one in transformers.
	Renames map[string]string
	// Unused matches tensors that the files may hold beside the parameters.
	Unused *regexp.Regexp
}

// Rename returns the name in transformers of a tensor in a file.
func (c *Config) Rename(stored string) string {
	for prefix, renamed := range c.Renames {
		if rest, ok := strings.CutPrefix(stored, prefix); ok {
			return renamed + rest
		}
	}
	return stored
}

// Read sets c from the text of config.json.
func (c *Config) Read(text string) error {
	k := parseKeys([]byte(text))
	if err := k.err(); err != nil {
		return err
	}
	name := k.text("model_type", "")
	if families[name] == nil {
		known := strings.Join(slices.Sorted(maps.Keys(families)), ", ")
		return fmt.Errorf("model_type %q is %w: the families are %s", name, ErrUnsupported, known)
	}
	*c = *families[name](k)
	c.BOS, c.EOS = k.ids("bos_token_id"), k.ids("eos_token_id")
	if unknown := k.unread(); unknown != nil {
		c.Warnings = append(c.Warnings, "config.json has settings that are not used: "+strings.Join(unknown, ", "))
	}
	return k.err()
}

// ReadGeneration takes the stop tokens from the text of generation_config.json.
func (c *Config) ReadGeneration(text string) error {
	k := parseKeys([]byte(text))
	if ids := k.ids("eos_token_id"); ids != nil && k.err() == nil {
		c.EOS = ids
	}
	var ignored []string
	for _, name := range []string{"repetition_penalty", "num_beams", "typical_p"} {
		if k.has(name) && k.from(name).Float(name) != 1 {
			ignored = append(ignored, name)
		}
	}
	for _, name := range []string{"no_repeat_ngram_size", "min_length", "min_new_tokens", "min_p",
		"bad_words_ids", "suppress_tokens", "begin_suppress_tokens", "sequence_bias", "stop_strings"} {
		if k.has(name) && !slices.Contains([]string{"0", "0.0", "[]"}, string(k.raw(name))) {
			ignored = append(ignored, name)
		}
	}
	if ignored != nil {
		c.Warnings = append(c.Warnings, "generation_config.json has settings that generating here does not apply: "+strings.Join(ignored, ", "))
	}
	return k.err()
}
