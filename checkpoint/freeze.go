package checkpoint

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/assay/assay/internal/atomicfile"
)

// FreezeOptions adjusts [Freeze]. The zero value is ready to use.
type FreezeOptions struct {
	// Progress is told how many bytes of the frozen weights are done.
	Progress func(done, total int64)
}

// Frozen is a checkpoint that has become a fixed bf16 artefact.
type Frozen struct {
	Dir    string // the step's folder, as an absolute path
	Step   int64
	SHA256 string // of the weights in Dir, in hexadecimal
	// NonFinite counts the NaNs and infinities in each tensor that has any.
	NonFinite map[string]int64
	// Finished says that the step had been scored before, and so was left as it was.
	Finished bool
	// Warnings names the tensors in NonFinite, and any files that were replaced.
	Warnings []string
}

// Freeze writes c to the folder out/step-N: model.safetensors, with every
// floating tensor rounded to bf16 exactly as PyTorch rounds it, config.json,
// checkpoint-info.json, and the tokenizer and settings that c was loaded with.
// A PEFT adapter keeps PEFT's names for its files. It streams, and the same
// input gives the same bytes.
//
// It is an error if the step already has other weights. A finished step is never
// changed, and it is an error if its files are not c's, or no longer those that
// were scored. Any number of processes may freeze and score one step at once.
func Freeze(ctx context.Context, c *Checkpoint, out string, opts FreezeOptions) (*Frozen, error) {
	if err := c.check(); err != nil {
		return nil, err
	}
	files, err := c.filesToWrite()
	if err != nil {
		return nil, err
	}
	dir, err := filepath.Abs(filepath.Join(out, stepPrefix+strconv.FormatInt(c.Step, 10)))
	if err != nil {
		return nil, err
	}
	selection, unlock, err := lockUnfinished(ctx, dir)
	if err != nil {
		return nil, err
	}
	defer unlock()

	f := &Frozen{Dir: dir, Step: c.Step, NonFinite: map[string]int64{}, Finished: selection != nil}
	weights := func(w io.Writer) error { return f.convert(ctx, c, w, opts) }
	switch {
	case f.Finished:
		err = f.confirm(ctx, selection, files, weights)
	case checkWhole(weightsIn(dir)) == nil:
		err = f.refresh(ctx, c, files, weights)
	default:
		err = f.write(c, files, weights)
	}
	if err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(f.NonFinite)) {
		f.Warnings = append(f.Warnings, fmt.Sprintf("step %d: tensor %q has %d non-finite values (NaN or infinite)", f.Step, name, f.NonFinite[name]))
	}
	return f, nil
}

func (f *Frozen) path(name string) string { return filepath.Join(f.Dir, name) }

// filesToWrite returns all that describes the model, beside its weights.
func (c *Checkpoint) filesToWrite() (map[string]chunks, error) {
	text := c.configText
	switch {
	case c.Config == nil:
		return c.files, nil
	case !bytes.Equal(c.Config, nullNonFinite(text)): // it has no file of its own, or the caller changed it
		var err error
		if text, err = indent(c.Config); err != nil {
			return nil, fmt.Errorf("the config: %w", err)
		}
	}
	return mapWith(c.files, map[string]chunks{configFile: textChunks(text)}), nil
}

// convert streams c's weights to w in bf16, and records their digest in f.
func (f *Frozen) convert(ctx context.Context, c *Checkpoint, w io.Writer, opts FreezeOptions) error {
	metadata := mapWith(c.metadata, map[string]string{"format": "pt", "step": strconv.FormatInt(c.Step, 10)})
	if c.RandomInitialization != nil {
		metadata["random_initialization"] = strconv.FormatBool(*c.RandomInitialization)
	}
	var done, total int64
	tensors := make([]Tensor, len(c.Tensors))
	for i, t := range c.Tensors {
		if err := t.check(); err != nil {
			return err
		}
		rounded := toBF16(t, f.NonFinite)
		total += rounded.bytes
		tensors[i] = rounded
		tensors[i].chunks = func(yield func([]byte) error) error {
			return rounded.chunks(func(chunk []byte) error {
				if done += int64(len(chunk)); opts.Progress != nil {
					opts.Progress(done, total)
				}
				return errors.Join(yield(chunk), ctx.Err())
			})
		}
	}
	out := newPipeline(w)
	err := Write(out, tensors, metadata)
	var writeErr error
	f.SHA256, writeErr = out.finish()
	if changed := c.unchanged(); changed != nil {
		return changed // the cause of any other error
	}
	return cmp.Or(err, writeErr)
}

// confirm checks that a finished step is whole, and is what freezing would make.
func (f *Frozen) confirm(ctx context.Context, s *Selection, files map[string]chunks, weights func(io.Writer) error) error {
	if err := s.verify(ctx); err != nil {
		return fmt.Errorf("%w; remove %s to freeze that step again", err, f.Dir)
	}
	if err := weights(io.Discard); err != nil {
		return err
	}
	if err := f.sameWeights(s.CheckpointSHA256); err != nil {
		return err
	}
	want, err := digests(files)
	if err != nil {
		return err
	}
	have := s.FilesSHA256
	if have == nil { // the first release recorded none, and wrote config.json alone
		if have, err = storedDigests(ctx, []string{configFile}, f.path); err != nil {
			return err
		}
		want = map[string]string{configFile: want[configFile]}
	}
	if names := differing(want, have); names != "" {
		return fmt.Errorf("%s was scored with another %s: freeze to another folder, or remove that one", f.Dir, names)
	}
	return nil
}

func (f *Frozen) sameWeights(stored string) error {
	if stored != f.SHA256 {
		return fmt.Errorf("%s was made from other weights (SHA-256 %.12s, not %.12s): give this checkpoint another step or another folder, or remove that one",
			f.Dir, stored, f.SHA256)
	}
	return nil
}

// refresh keeps the weights of a step that was frozen and not scored, if they
// are c's, and writes the rest anew: the config may have been put right since.
func (f *Frozen) refresh(ctx context.Context, c *Checkpoint, files map[string]chunks, weights func(io.Writer) error) error {
	if err := weights(io.Discard); err != nil {
		return err
	}
	stored, err := fileSHA256(ctx, weightsIn(f.Dir))
	if err != nil {
		return err
	}
	if err := f.sameWeights(stored); err != nil {
		return err
	}
	want, errWant := digests(files)
	have, errHave := storedDigests(ctx, modelFilesIn(f.Dir), f.path)
	if err := errors.Join(errWant, errHave); err != nil {
		return err
	}
	maps.DeleteFunc(want, func(name, _ string) bool { return have[name] == "" })
	if names := differing(want, have); names != "" {
		f.Warnings = append(f.Warnings, fmt.Sprintf("%s had the same weights, but another %s, which is not kept", f.Dir, names))
	}
	return f.write(c, files, nil)
}

// write replaces whatever an unfinished run left in the folder. If weights is nil, the stored ones stay.
func (f *Frozen) write(c *Checkpoint, files map[string]chunks, weights func(io.Writer) error) error {
	var set atomicfile.Set
	defer set.Discard()
	for name, contents := range files {
		if err := set.Add(f.path(name), contents.writeTo); err != nil {
			return err
		}
	}
	if err := set.Add(f.path(infoFile), indented(c.Info)); err != nil {
		return err
	}
	stale := slices.DeleteFunc(modelFilesIn(f.Dir), func(name string) bool { return files[name] != nil })
	for _, split := range splitNames() {
		stale = append(stale, outputsOf(split)...)
	}
	if weights != nil {
		name := modelFile
		if files[adapterConfig] != nil {
			name = adapterFile
		}
		// The weights come last, so a folder that has them has the rest.
		if err := set.Add(f.path(name), weights); err != nil {
			return err
		}
		stale = append(stale, modelFile, adapterFile)
	}
	if err := removeIn(f.Dir, stale...); err != nil {
		return err
	}
	return set.Commit()
}
