package checkpoint

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/assay/assay/internal/ondisk"
)

var twoBlockName = regexp.MustCompile(`^[AB]0?/`)

// isTwoBlock reports whether the tensors are those of package lora's adapter, which are named like "A/LAYER".
func isTwoBlock(tensors []Tensor) bool {
	return len(tensors) > 0 && !slices.ContainsFunc(tensors, func(t Tensor) bool { return !twoBlockName.MatchString(t.Name) })
}

func (c *Checkpoint) isAdapter() bool { return c.peft != nil || isTwoBlock(c.Tensors) }

// baseFolder returns the folder of a model that is on this machine, or "".
func baseFolder(model string) string {
	if model == "" || ondisk.IsDir(model) {
		return model
	}
	return ondisk.HubSnapshot(model)
}

// openBase opens the weights that were trained. It returns nil if they are not on this machine, or are quantised.
func (c *Checkpoint) openBase() (*Checkpoint, error) {
	dir := baseFolder(c.base)
	if dir == "" || len(matching(dir, modelFiles()...)) == 0 {
		return nil, nil
	}
	base := &Checkpoint{files: map[string]chunks{}}
	err := base.addConfig(dir)
	if errors.Is(err, errors.ErrUnsupported) {
		return nil, nil
	}
	var saved *contents
	if err == nil {
		saved, err = base.readWeights(location{path: filepath.Join(dir, matching(dir, modelFiles()...)[0])})
	}
	if errors.Is(err, fs.ErrNotExist) { // as when only some shards were downloaded
		return nil, base.Close()
	} else if err != nil {
		return nil, errors.Join(fmt.Errorf("the base model: %w", err), base.Close())
	}
	base.Tensors = saved.tensors
	return base, nil
}

// An index finds a model's tensors by the names that they have in its files, or in transformers.
type index map[string]Tensor

// containers are modules that a name has or lacks, depending on the class and the release that loads it.
var containers = regexp.MustCompile(`\b(model|language_model|transformer|gpt_neox|\w*berta?|mpnet|electra|esm|vit|backbone)\.`)

func indexKey(name string) string {
	return containers.ReplaceAllString(strings.ReplaceAll(name, ".block_sparse_moe.", ".mlp."), "")
}

func indexOf(tensors []Tensor) index {
	x := index{}
	for _, t := range tensors {
		x[indexKey(t.Name)] = t
	}
	for _, t := range tensors {
		x[t.Name] = t
	}
	return x
}

func (x index) find(name string) (Tensor, bool) {
	t, found := x[name]
	if !found {
		t, found = x[indexKey(name)]
	}
	return t, found
}

// checkAgainstBase refuses an adapter that was trained on another model, and weights that lack some of their base's.
func (c *Checkpoint) checkAgainstBase() error {
	base, err := c.openBase()
	if base == nil {
		switch {
		case err != nil && !c.isAdapter(): // it has lent its config, and that is enough
			c.warnf("the weights are not compared with those of %v", err)
			c.base, err = "", nil
		case err != nil || !c.isAdapter():
		case c.base == "":
			c.warnf("the adapter does not name its base model, and is not checked against it: give it with --base")
		default:
			c.warnf("the adapter is not checked against its base model %q, whose weights are quantised or not on this machine", c.base)
		}
		return err
	}
	defer base.Close()
	if c.isAdapter() {
		_, err = c.adaptedLayers(base)
	} else if string(c.Config) == string(base.Config) {
		err = checkSameTensors(c.Tensors, base.Tensors)
	}
	if err != nil {
		return fmt.Errorf("it does not fit the base model %s: %w", c.base, err)
	}
	return nil
}

// optionalName matches what a model's files may have or lack: a head, and buffers that are computed.
var optionalName = regexp.MustCompile(`lm_head\.|^cls\.|pooler\.|inv_freq$|position_ids$|\.(attn|attention)\.(masked_)?bias$|^mtp\.`)

// checkSameTensors says nothing of missing tensors if some have names that the base lacks, since they may be laid out otherwise.
func checkSameTensors(ours, theirs []Tensor) error {
	base := indexOf(theirs)
	matched, alike := map[string]bool{}, true
	for _, t := range ours {
		other, found := base.find(t.Name)
		if found && !slices.Equal(t.Shape, other.Shape) {
			return fmt.Errorf("tensor %q has shape %v, and the base's has %v", t.Name, t.Shape, other.Shape)
		}
		matched[other.Name] = true
		alike = alike && (found || optionalName.MatchString(t.Name))
	}
	for _, t := range theirs {
		if alike && !matched[t.Name] && !optionalName.MatchString(t.Name) {
			return fmt.Errorf("tensor %q is missing", t.Name)
		}
	}
	return nil
}
