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
	"github.com/assay/assay/internal/digest"
)

// FreezeOptions adjusts [Freeze]. The zero value is ready to use.
type FreezeOptions struct {
	// DType is what floating tensors are rounded to: [BF16], which is the default, [F16] or [F32].
	DType DType
	// Merge folds a PEFT adapter into its base model in fp32, and freezes the result.
	// A base on the Hub must have been downloaded: if not, the error is an [io/fs.PathError] with its name.
	Merge bool
	// Progress is told how many KiB of the frozen weights are done.
	Progress func(done, total int)
}

// Frozen is a checkpoint that has become a fixed artefact.
type Frozen struct {
	Dir string // the step's folder, as an absolute path
	// UpdateKept is the share of the training that survives rounding, since the
	// base model or else the earliest step beside Dir. It is nil if neither is known.
	UpdateKept *float64
	// Warnings names any files that were replaced. [Frozen.Score] adds its own.
	Warnings []string

	step   int64
	sha256 string // of the weights in Dir, in hexadecimal
}

// Freeze writes c to the folder out/step-N: model.safetensors, with the floating
// tensors rounded exactly as PyTorch rounds them, config.json,
// checkpoint-info.json, and the tokenizer and settings that c was loaded with.
// What transformers keeps in fp32 stays so. A PEFT adapter keeps PEFT's names
// for its files. It streams, and the same input gives the same bytes.
//
// Nothing is written if the weights are not finite ([ErrNotFinite]), or if
// rounding would lose most of the training.
//
// It is an error if the step already has other weights. A finished step is never
// changed, and it is an error if its files are not c's, or no longer those that
// were scored. Any number of processes may freeze and score one step at once.
func Freeze(ctx context.Context, c *Checkpoint, out string, opts FreezeOptions) (*Frozen, error) {
	if opts.DType = cmp.Or(opts.DType, BF16); !opts.DType.freezable() {
		return nil, fmt.Errorf("the dtype is %.20q, want BF16, F16 or F32", opts.DType)
	}
	if err := c.check(); err != nil {
		return nil, err
	}
	dir, err := filepath.Abs(stepDir(out, c.Step))
	if err != nil {
		return nil, err
	}
	f := &Frozen{Dir: dir, step: c.Step}
	if err := f.freeze(ctx, c, opts); err != nil {
		return nil, fmt.Errorf("step %d: %w", c.Step, err)
	}
	return f, nil
}

func (f *Frozen) freeze(ctx context.Context, c *Checkpoint, opts FreezeOptions) (err error) {
	source := c
	if opts.Merge {
		if c, err = c.merged(); err != nil {
			return err
		}
		defer c.Close()
	}
	files, err := c.filesToWrite(opts.DType)
	if err := cmp.Or(err, checkFinite(c.unrounded)); err != nil {
		return err
	}
	selection, unlock, err := lockUnfinished(ctx, f.Dir)
	if err != nil {
		return err
	}
	defer unlock()

	finished := selection != nil
	unrounded := newSample(len(c.Tensors))
	weights := func(w io.Writer) error {
		err := f.convert(ctx, c, w, unrounded, opts)
		if err := cmp.Or(source.unchanged(), c.unchanged(), err); err != nil || finished { // a change is the cause of any other error
			return err
		}
		return f.measureUpdate(ctx, c, unrounded, opts.DType)
	}
	switch {
	case finished:
		return f.confirm(ctx, selection, files, weights)
	case checkWhole(weightsIn(f.Dir)) == nil:
		err = f.refresh(ctx, c, files, weights)
	default:
		err = f.write(c, files, weights)
	}
	if err != nil {
		removeEmpty(f.Dir)
		return err
	}
	return errors.Join(forgetBestIfItIs(ctx, f.Dir, f.step), unrounded.save(beside(f.Dir, sampleSuffix)))
}

func (f *Frozen) path(name string) string { return filepath.Join(f.Dir, name) }

// filesToWrite returns all that describes the model, beside its weights.
func (c *Checkpoint) filesToWrite(dtype DType) (map[string]chunks, error) {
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
	return mapWith(c.files, map[string]chunks{configFile: textChunks(withDType(text, dtype))}), nil
}

// convert streams c's weights to w, rounded, and records their digest in f.
func (f *Frozen) convert(ctx context.Context, c *Checkpoint, w io.Writer, unrounded sample, opts FreezeOptions) error {
	metadata := mapWith(c.metadata, map[string]string{"format": "pt", "step": strconv.FormatInt(c.Step, 10)})
	if random := c.counts.RandomInitialization; random != nil {
		metadata["random_initialization"] = strconv.FormatBool(*random)
	}
	var done, total int64
	frozenType := c.frozenTypes(opts.DType)
	tensors := make([]Tensor, len(c.Tensors))
	for i, t := range c.Tensors {
		if err := t.check(); err != nil {
			return err
		}
		rounded := rounded(unrounded.watch(t, frozenType(t)), frozenType(t))
		total += rounded.bytes
		tensors[i] = rounded
		tensors[i].chunks = func(yield func([]byte) error) error {
			return rounded.chunks(func(chunk []byte) error {
				if done += int64(len(chunk)); opts.Progress != nil {
					opts.Progress(int(done>>10), int(total>>10))
				}
				return errors.Join(yield(chunk), ctx.Err())
			})
		}
	}
	out := newPipeline(w)
	err := Write(out, tensors, metadata)
	var writeErr error
	f.sha256, writeErr = out.finish()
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
	if err := f.sameWeights(s.record.CheckpointSHA256); err != nil {
		return err
	}
	want, err := digests(files)
	if err != nil {
		return err
	}
	have := s.record.FilesSHA256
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
	if stored != f.sha256 {
		return fmt.Errorf("%s was made from other weights (SHA-256 %.12s, not %.12s), or was rounded or merged otherwise: give this checkpoint another step or another folder, or remove that one",
			f.Dir, stored, f.sha256)
	}
	return nil
}

// refresh keeps the weights of a step that was frozen and not scored, if they
// are c's, and writes the rest anew: the config may have been put right since.
func (f *Frozen) refresh(ctx context.Context, c *Checkpoint, files map[string]chunks, weights func(io.Writer) error) error {
	if err := weights(io.Discard); err != nil {
		return err
	}
	stored, err := digest.File(ctx, weightsIn(f.Dir))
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
		f.warnf("%s had the same weights, but another %s, which is not kept", f.Dir, names)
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
	info := struct {
		Info
		counts
	}{c.Info, c.counts}
	if err := set.Add(f.path(infoFile), indented(info)); err != nil {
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
		var refusal error // which is no fault of the file's
		if err := set.Add(f.path(name), func(w io.Writer) error { refusal = weights(w); return refusal }); err != nil {
			return cmp.Or(refusal, err)
		}
		stale = append(stale, modelFile, adapterFile)
	}
	if err := removeIn(f.Dir, stale...); err != nil {
		return err
	}
	return set.Commit()
}
