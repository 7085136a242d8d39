// Package peft has the rules of PEFT's adapter_config.json that both loading and merging an adapter follow.
package peft

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"regexp"
	"strings"

	"github.com/assay/assay/internal/jsonl"
)

// Default is both the rank and the alpha of a config that gives none.
const Default = 8

// PlainStarts are the values of init_lora_weights, as JSON, that leave the base weights as they are.
var PlainStarts = []string{"null", "true", "false", `"gaussian"`, `"eva"`, `"orthogonal"`}

// Scale returns the function that gives what a layer's B A x is multiplied by: alpha / rank, or alpha / √rank for rsLoRA.
func Scale(config *jsonl.Object) (func(layer string, rank int) float64, error) {
	common := float64(Default)
	if config.Has("lora_alpha") {
		common = config.Float("lora_alpha")
	}
	stabilised := config.Has("use_rslora") && config.Bool("use_rslora")
	alpha, err := Patterns(config, "alpha_pattern", common)
	return func(layer string, rank int) float64 {
		if stabilised {
			return alpha(layer) / math.Sqrt(float64(rank))
		}
		return alpha(layer) / float64(rank)
	}, err
}

// Patterns reads an object of patterns and numbers. A layer's value is that of
// the first pattern in the file that matches its name, or else the common one.
func Patterns(config *jsonl.Object, key string, common float64) (func(layer string) float64, error) {
	const maxPatterns = 4096
	var patterns []*regexp.Regexp
	var values []float64
	decoder := json.NewDecoder(bytes.NewReader(config.Raw(key)))
	if open, _ := decoder.Token(); config.Has(key) && open != json.Delim('{') {
		return nil, fmt.Errorf("%s: want an object of patterns and numbers", key)
	}
	for decoder.More() {
		if len(patterns) == maxPatterns {
			return nil, fmt.Errorf("%s has more than the limit of %d patterns", key, maxPatterns)
		}
		token, _ := decoder.Token() // the object has been parsed once already
		var value float64
		pattern, err := Compile(`^(.*\.)?(%s)$`, fmt.Sprint(token))
		if err == nil {
			err = decoder.Decode(&value)
		}
		if err != nil {
			return nil, fmt.Errorf("%s %.80q: %w", key, token, err)
		}
		patterns, values = append(patterns, pattern), append(values, value)
	}
	return func(layer string) float64 {
		for i, pattern := range patterns {
			if pattern.MatchString(layer) {
				return values[i]
			}
		}
		return common
	}, nil
}

// Compile compiles a config's expression for layers' names, inside a frame that has one %s.
func Compile(frame, pattern string) (*regexp.Regexp, error) {
	const maxLength = 4096
	if len(pattern) > maxLength {
		return nil, fmt.Errorf("longer than the limit of %d bytes", maxLength)
	}
	return regexp.Compile(fmt.Sprintf(frame, Unwrap(pattern)))
}

// Unwrap drops the wrapper that torch.compile adds to a name, at whichever level the model was compiled.
func Unwrap(name string) string { return strings.ReplaceAll(name, "_orig_mod.", "") }
