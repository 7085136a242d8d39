package checkpoint

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// An adaptedLayer is a weight of the base model, with the factors of its update B·A.
type adaptedLayer struct {
	module     string // its name in the adapter
	weight     Tensor // with no name, if the base has none that we can tell
	a, b       Tensor // [rank, in] and [out, rank]
	magnitude  Tensor // DoRA's, if it has a name
	transposed bool   // whether the weight is [in, out], as an embedding is
}

var (
	peftFactor     = regexp.MustCompile(`^(?:base_model\.model\.)?(.+)\.lora_(embedding_)?(A|B|magnitude_vector)(?:\.default)?(?:\.weight)?$`)
	twoBlockFactor = regexp.MustCompile(`^([AB])/(.+)$`)
	// conv1D matches the layers whose weights GPT-2 stores transposed.
	conv1D      = regexp.MustCompile(`\.(c_attn|c_proj|c_fc|q_attn)$`)
	conv1DModel = regexp.MustCompile(`"model_type"\s*:\s*"(gpt2|openai-gpt|imagegpt|decision_transformer)"`)
	blockNumber = regexp.MustCompile(`\.\d+\.`)
)

// adaptedLayers pairs an adapter's factors with the base's weights, and checks their shapes.
func (c *Checkpoint) adaptedLayers(base *Checkpoint) ([]*adaptedLayer, error) {
	weights := indexOf(c.withSavedModules(base))
	byModule := map[string]*adaptedLayer{}
	for _, t := range c.Tensors {
		var module, factor string
		var embedding bool
		if m := peftFactor.FindStringSubmatch(t.Name); m != nil {
			module, embedding, factor = m[1], m[2] != "", m[3]
		} else if m := twoBlockFactor.FindStringSubmatch(t.Name); m != nil {
			module, factor = m[2], m[1]
		} else {
			continue
		}
		l := byModule[module]
		if l == nil {
			l = &adaptedLayer{module: module, transposed: embedding || conv1D.MatchString(module) && conv1DModel.Match(base.Config)}
			l.weight, _ = weights.find(module + ".weight")
			byModule[module] = l
		}
		*map[string]*Tensor{"A": &l.a, "B": &l.b, "magnitude_vector": &l.magnitude}[factor] = t
	}
	layers := slices.SortedFunc(maps.Values(byModule), func(a, b *adaptedLayer) int { return strings.Compare(a.module, b.module) })
	for _, l := range layers {
		if err := l.check(); err != nil {
			return nil, err
		}
	}
	return layers, c.checkDepth(layers, base)
}

func (l *adaptedLayer) check() error {
	a, b, w := l.a.Shape, l.b.Shape, slices.Clone(l.weight.Shape)
	if len(a) < 2 || len(b) < 2 || a[0] != b[1] || a[0] == 0 {
		return fmt.Errorf("in %s, lora_A has shape %v and lora_B %v, which are no pair", l.module, a, b)
	}
	if l.transposed {
		slices.Reverse(w)
	}
	if l.weight.Name != "" && !slices.Equal(w, append([]int{b[0]}, a[1:]...)) {
		return fmt.Errorf("in %s, lora_A has shape %v and lora_B %v, but the base's weight has %v", l.module, a, b, l.weight.Shape)
	}
	return nil
}

// checkDepth refuses an adapter for a model with more blocks, with fewer, or with none of these layers.
func (c *Checkpoint) checkDepth(layers []*adaptedLayer, base *Checkpoint) error {
	kind := func(name string) string { return blockNumber.ReplaceAllString(indexKey(name), ".") }
	adapted, kinds := map[string]bool{}, map[string]bool{}
	for _, l := range layers {
		if l.weight.Name != "" {
			adapted[l.weight.Name], kinds[kind(l.weight.Name)] = true, true
		}
	}
	var config struct {
		Targets    []string `json:"target_modules"`
		Excluded   any      `json:"exclude_modules"`
		Blocks     any      `json:"layers_to_transform"`
		Replicated any      `json:"layer_replication"`
		Parameters []string `json:"target_parameters"` // whose factors are not named after their weights
	}
	_ = json.Unmarshal(c.peft, &config) // an expression for the targets is not checked
	for _, l := range layers {
		if l.weight.Name == "" && config.Replicated == nil && (kinds[kind(l.module+".weight")] || len(kinds)+len(config.Parameters) == 0) {
			return fmt.Errorf("the base has no %s", l.module)
		}
	}
	var sizes sizes
	if _ = json.Unmarshal(base.Config, &sizes); config.Excluded != nil || config.Blocks != nil || sizes.Predictors > 0 {
		return nil
	}
	for _, t := range base.Tensors {
		module := strings.TrimSuffix(t.Name, ".weight")
		targeted := slices.ContainsFunc(config.Targets, func(target string) bool {
			return !blockNumber.MatchString("."+target) && strings.HasSuffix(module, "."+target)
		})
		if targeted && kinds[kind(t.Name)] && !adapted[t.Name] {
			return fmt.Errorf("its target_modules cover %s, for which it has no tensors", module)
		}
	}
	return nil
}

// withSavedModules returns the base's tensors, but those that the adapter holds whole in their place.
// A head that is tied to the embedding gets a tensor of its own if the adapter changes either.
func (c *Checkpoint) withSavedModules(base *Checkpoint) []Tensor {
	tensors := slices.Clone(base.Tensors)
	known := indexOf(tensors)
	_, hasHead := known.find("lm_head.weight")
	if i := slices.IndexFunc(tensors, func(t Tensor) bool { return embeddingName.MatchString(t.Name) }); i >= 0 && !hasHead && c.adaptsEmbeddings(base) {
		head := tensors[i]
		head.Name = "lm_head.weight"
		tensors = append(tensors, head)
		known[head.Name] = head
	}
	for _, t := range c.Tensors {
		if isFactor(t) || c.peft == nil || strings.Contains(t.Name, ".original_module.") {
			continue
		}
		t.Name = strings.NewReplacer(peftPrefix, "", ".base_layer.", ".", ".modules_to_save.", ".").Replace(t.Name)
		if replaced, found := known.find(t.Name); found {
			t.Name = replaced.Name
			tensors[slices.IndexFunc(tensors, func(other Tensor) bool { return other.Name == t.Name })] = t
		} else {
			tensors, known[t.Name] = append(tensors, t), t
		}
	}
	return tensors
}

var (
	embeddingOrHead = regexp.MustCompile(`[./](embed_tokens|wte|word_embeddings|embed_in|lm_head)\b`)
	causalModel     = regexp.MustCompile(`"\w+(ForCausalLM|LMHeadModel|ForConditionalGeneration)"`)
)

// adaptsEmbeddings reports whether c changes the embedding or the head of a language model.
func (c *Checkpoint) adaptsEmbeddings(base *Checkpoint) bool {
	return causalModel.Match(base.Config) && slices.ContainsFunc(c.Tensors, func(t Tensor) bool { return embeddingOrHead.MatchString(t.Name) })
}
