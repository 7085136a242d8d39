package checkpoint

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/assay/assay/internal/ondisk"
)

// ambiguous reports several things that could be the weights, such as a model and its EMA copy.
func ambiguous(names string) error {
	return fmt.Errorf("several entries could be the weights: %s; choose one with --weights NAME", names)
}

// LoadOptions supplies what a checkpoint leaves unsaid. The zero value is
// ready to use. Errors call an option by its flag in the command, such as --step.
type LoadOptions struct {
	// Step, if set, takes the place of any step that is recorded.
	Step *int64
	// Weights names the entry of a saved dict that holds the weights, such as
	// "ema" or "state.model". For a folder, it names the file or the folder of parts.
	Weights string
	// Base is the model that was trained. For whole weights it is a folder,
	// which lends the config and the tokenizer that the checkpoint lacks, and
	// whose weights show how much of the training survives rounding. For an
	// adapter it is a folder or a Hub name, in place of the one recorded.
	Base string
}

// Load opens a training checkpoint, which is one of:
//
//   - a folder that a Hugging Face Trainer, save_pretrained or PEFT wrote, in
//     safetensors or .bin files, whole or sharded;
//   - the file that torch.save makes of a state dict, or of a dict that has one
//     under "model", "model_state_dict", "state_dict" or another key;
//   - a safetensors file;
//   - a folder of the parts that each process saved: torch.distributed.checkpoint's,
//     verl's FSDP or DeepSpeed's ZeRO, also as Lightning and Accelerate lay them out.
//
// The step is the dict's or the metadata's "step", "global_step" or "iter_num",
// else that of trainer_state.json, else the N of a name such as checkpoint-N.
// It is an error if the tensors do not fit the config, or an adapter its base.
//
// Nothing in a file is executed, and whatever else it holds is skipped. The
// weights are read when they are needed, until Close. Their names lose what
// torch.compile, DDP, FSDP, activation checkpointing and Lightning added.
//
// A Trainer's output folder with more than one checkpoint needs [LoadAll].
func Load(path string) (*Checkpoint, error) {
	all, err := LoadAll(path, LoadOptions{})
	if err != nil {
		return nil, err
	}
	if len(all) > 1 {
		return nil, errors.Join(fmt.Errorf("%s holds %d checkpoints: name one of them, or use LoadAll", path, len(all)), closeAll(all))
	}
	return all[0], nil
}

// LoadAll is [Load] with options. It takes a Trainer's output folder to mean
// each checkpoint-N in it, in order of N, and returns one checkpoint for
// anything else. With a Step, such a folder means the final model at its top.
func LoadAll(path string, opts LoadOptions) ([]*Checkpoint, error) {
	paths := runIn(path)
	final := weightFilesIn(path)
	switch {
	case len(paths) == 0, opts.Step != nil && len(final) > 0:
		paths = []string{path}
	case opts.Step != nil:
		return nil, fmt.Errorf("%s holds checkpoints with steps of their own: to give one another step, name it alone", path)
	}
	var all []*Checkpoint
	for _, path := range paths {
		c := &Checkpoint{files: map[string]chunks{}}
		all = append(all, c)
		if err := c.load(path, opts); err != nil {
			return nil, errors.Join(err, closeAll(all))
		}
	}
	if paths[0] != path && len(final) > 0 {
		all[0].warnf("%s is left out, since a final model is usually a copy of a checkpoint. If it is not, freeze it too, with --step N", filepath.Join(path, final[0]))
	}
	return all, nil
}

func closeAll(all []*Checkpoint) (err error) {
	for _, c := range all {
		err = errors.Join(err, c.Close())
	}
	return err
}

func (c *Checkpoint) load(path string, opts LoadOptions) error {
	weights, err := locate(path, opts.Weights)
	if err != nil {
		return err
	}
	saved, err := c.readWeights(weights)
	// Under ZeRO-3 a Trainer can save a file of empty tensors beside the parts.
	if err == nil && weights.join == nil && opts.Weights == "" && slices.ContainsFunc(saved.tensors, isHollow) {
		if parts, absent := locateParts(path, ""); absent == nil {
			weights = parts
			saved, err = c.readWeights(parts)
		}
	}
	if err != nil {
		return err
	}
	if err := c.assemble(saved, weights, opts); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	for i, warning := range c.Warnings {
		c.Warnings[i] = path + ": " + warning
	}
	return nil
}

// assemble fills in c from what its weights' file held, and what lies beside it.
func (c *Checkpoint) assemble(saved *contents, weights location, opts LoadOptions) (err error) {
	c.Tensors = saved.tensors
	c.Config = saved.config
	c.Warnings = saved.warnings
	maps.Copy(c.files, saved.files)
	if c.Info, c.counts, err = saved.info(); err != nil {
		return err
	}
	if err := unwrapNames(c.Tensors); err != nil {
		return err
	}
	if err := c.addModel(saved, weights, opts.Base); err != nil {
		return err
	}
	// A LightningModule holds transformers' model as an attribute, whose name starts every tensor's.
	if saved.lightning && hasField(c.Config, "model_type") {
		dropPrefix(c.Tensors, sharedPrefix(c.Tensors))
	}
	stepErr := c.findStep(saved, weights, opts.Step) // the least of faults
	if err := c.check(); err != nil {
		return err
	}
	return cmp.Or(c.checkAgainstBase(), stepErr)
}

// addModel adds what is needed to run the weights.
func (c *Checkpoint) addModel(saved *contents, weights location, base string) error {
	if isTwoBlock(c.Tensors) {
		return c.describeTwoBlockAdapter(saved.metadata, filepath.Dir(weights.path), base)
	}
	isAdapter, err := c.addPEFTConfig(weights, base)
	for _, dir := range weights.homes {
		if !isAdapter {
			err = errors.Join(err, c.addConfig(dir))
		}
		err = errors.Join(err, c.addModelFiles(dir), c.addModules(dir))
	}
	if err != nil || isAdapter || base == "" {
		return err
	}
	if !ondisk.IsFile(filepath.Join(base, configFile)) {
		return fmt.Errorf("the base model %q is not a folder with a %s", base, configFile)
	}
	c.base = base
	return errors.Join(c.addConfig(base), c.addModelFiles(base))
}

// findStep sets c.Step to the one that is given, or else to the one that the checkpoint records.
func (c *Checkpoint) findStep(saved *contents, weights location, given *int64) (err error) {
	found := saved.stepKey != ""
	for _, dir := range weights.folders() {
		if !found {
			if found, err = c.readTrainerState(dir); err != nil && given == nil {
				return err
			}
		}
	}
	for _, path := range append([]string{weights.path}, weights.folders()...) {
		if !found {
			c.Step, found = stepOf(path)
		}
	}
	switch {
	case given != nil:
		if found && *given != c.Step {
			c.warnf("its own step is %d, and it is frozen as step %d", c.Step, *given)
		}
		c.Step = *given
	case !found:
		var keys string
		if len(saved.keys) > 0 {
			keys = fmt.Sprintf("; the keys are [%s]", someOf(saved.keys))
		}
		return fmt.Errorf("no step is recorded: there is no step, global_step or iter_num, no %s, and no name checkpoint-N%s; give it with --step N", trainerStateFile, keys)
	}
	return nil
}

// someOf lists names for a message.
func someOf(names []string) string {
	const shown = 20
	list := fmt.Sprintf("%.2000s", strings.Join(names[:min(shown, len(names))], ", "))
	if len(names) > shown {
		list += fmt.Sprintf(", and %d more", len(names)-shown)
	}
	return list
}
