package lora

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/assay/assay/internal/jsonl"
	"github.com/assay/assay/internal/peft"
	"github.com/assay/assay/internal/textfile"
)

// A peftConfig is what adapter_config.json says.
type peftConfig struct {
	model, revision string
	rank            int // of the layers that rank_pattern leaves out
	rankOf          func(layer string) float64
	scale           func(layer string, rank int) float64

	// These are target_modules and exclude_modules. One is nil if we cannot tell what it matches.
	targeted, excluded func(layer string) bool
	blocks             []int    // layers_to_transform; empty means all
	namedInFull        []string // the targets; one that is a layer's whole name overrides blocks
	parameters         []string // target_parameters
}

// adapts reports whether PEFT would put the adapter on a layer, and whether we can tell.
func (c *peftConfig) adapts(layer string) (adapts, known bool) {
	if c.targeted == nil || c.excluded == nil {
		return false, false
	}
	_, block := kindAndBlock(layer)
	inBlock := len(c.blocks) == 0 || slices.Contains(c.namedInFull, layer) ||
		slices.ContainsFunc(c.blocks, func(i int) bool { return strconv.Itoa(i) == block })
	return inBlock && c.targeted(layer) && !c.excluded(layer), true
}

// hasParameter reports whether target_parameters names one.
func (c *peftConfig) hasParameter(name string) bool {
	return len(Select([]Layer{{Name: name}}, c.parameters...)) > 0
}

// covers reports whether PEFT would surely adapt a layer, which it knows by this name.
func (c *peftConfig) covers(l Layer, name string) bool {
	adapts, _ := c.adapts(name)
	return c.hasParameter(name) || c.hasParameter(name+".weight") || adapts && l.Experts == 0 && !router.MatchString(name)
}

func readPEFTConfig(dir string) (*peftConfig, error) {
	path := filepath.Join(dir, peftConfigFile)
	text, err := textfile.Read(path)
	if err != nil {
		return nil, fmt.Errorf("want the folder of a PEFT adapter: %w", err)
	}
	c, err := parsePEFTConfig([]byte(text))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return c, nil
}

func parsePEFTConfig(data []byte) (*peftConfig, error) {
	o, err := jsonl.Parse(data)
	if err != nil {
		return nil, err
	}
	if err := refuseVariants(o); err != nil {
		return nil, err
	}
	c := &peftConfig{rank: peft.Default}
	if o.Has("base_model_name_or_path") {
		c.model = o.String("base_model_name_or_path")
	}
	if o.Has("revision") {
		c.revision = o.String("revision")
	}
	if o.Has("r") {
		c.rank = int(o.Int("r"))
	}

	var errs [6]error
	c.rankOf, errs[0] = peft.Patterns(o, "rank_pattern", float64(c.rank))
	c.scale, errs[1] = peft.Scale(o)
	if o.Has("target_modules") {
		c.targeted, errs[2] = parseModules(o, "target_modules")
		_ = json.Unmarshal([]byte(peft.Unwrap(string(o.Raw("target_modules")))), &c.namedInFull) // an expression names none
	}
	c.excluded, errs[3] = parseModules(o, "exclude_modules")
	c.blocks, errs[4] = parseBlocks(o)
	if o.Has("target_parameters") && json.Unmarshal([]byte(peft.Unwrap(string(o.Raw("target_parameters")))), &c.parameters) != nil {
		errs[5] = errors.New("target_parameters: want a list of names")
	}
	return c, cmp.Or(o.Err(), cmp.Or(errs[:]...))
}

// understood lists the keys that we honour, and those that have no bearing on
// what a saved adapter computes.
var understood = strings.Fields(`
	peft_type base_model_name_or_path r lora_alpha use_rslora rank_pattern alpha_pattern
	target_modules target_parameters exclude_modules layers_to_transform layers_pattern
	revision peft_version auto_mapping task_type inference_mode lora_dropout fan_in_fan_out
	runtime_config megatron_core qalora_group_size ensure_weight_tying
	loftq_config eva_config corda_config astra_config lora_ga_config`)

// refuseVariants refuses whatever is not plain LoRA. PEFT gains a variant with
// most releases, so any key that is not understood must be switched off.
func refuseVariants(o *jsonl.Object) error {
	if kind := o.String("peft_type"); !strings.EqualFold(kind, "LORA") {
		return cmp.Or(o.Err(), fmt.Errorf("%w: peft_type is %.40q, and only LORA is implemented", errors.ErrUnsupported, kind))
	}
	for _, key := range o.Names() {
		if slices.Contains(understood, key) {
			continue
		}
		plain := []string{"null", "false", "[]", "{}", `""`}
		why := "only plain LoRA is implemented"
		switch key {
		case "use_dora":
			why = "DoRA is not implemented"
		case "modules_to_save":
			why = "replacing whole modules is not implemented"
		case "bias":
			plain = append(plain, `"none"`)
			why = "trained biases are not implemented"
		case "init_lora_weights":
			plain = append(plain, peft.PlainStarts...)
			why = "a start that changes the base weights is not implemented (PEFT's path_initial_model_for_weight_conversion saves plain LoRA)"
		}
		var value bytes.Buffer
		if err := json.Compact(&value, o.Raw(key)); err != nil {
			return err
		}
		if !slices.Contains(plain, value.String()) {
			return fmt.Errorf("%w: %.80q is %.80s, and %s", errors.ErrUnsupported, key, &value, why)
		}
	}
	return nil
}

// parseModules reads a list of names, or one regular expression. The result is
// nil for an expression that Go's syntax lacks, such as a look-ahead: that
// loses a check, but the tensors still say which layers are adapted.
func parseModules(o *jsonl.Object, key string) (func(layer string) bool, error) {
	var names []string
	var expression string
	switch {
	case !o.Has(key), json.Unmarshal(o.Raw(key), &names) == nil:
		for i, name := range names {
			names[i] = peft.Unwrap(name)
		}
		return func(layer string) bool { return len(Select([]Layer{{Name: layer}}, names...)) > 0 }, nil
	case json.Unmarshal(o.Raw(key), &expression) != nil:
		return nil, fmt.Errorf("%s: want a list of names, or a regular expression", key)
	case expression == "all-linear":
		expression = ".*"
	}
	if pattern, err := peft.Compile(`^(%s)$`, expression); err == nil {
		return pattern.MatchString, nil
	}
	return nil, nil
}

func parseBlocks(o *jsonl.Object) (blocks []int, err error) {
	const key = "layers_to_transform"
	if o.Has(key) && json.Unmarshal(o.Raw(key), &blocks) != nil {
		blocks = make([]int, 1)
		if json.Unmarshal(o.Raw(key), &blocks[0]) != nil {
			return nil, fmt.Errorf("%s: want an integer, or a list of them", key)
		}
	}
	return blocks, nil
}
