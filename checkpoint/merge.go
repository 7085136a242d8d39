package checkpoint

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"

	"gonum.org/v1/gonum/blas"
	"gonum.org/v1/gonum/blas/gonum"

	"github.com/assay/assay/internal/jsonl"
	"github.com/assay/assay/internal/ondisk"
	"github.com/assay/assay/internal/peft"
)

// merged returns the base model with c, PEFT's adapter, folded in as its tensors are read. The caller closes it.
func (c *Checkpoint) merged() (_ *Checkpoint, err error) {
	if c.peft == nil {
		return nil, errors.New("only PEFT's adapters can be merged, and this is none")
	}
	m, err := c.openBase()
	switch {
	case err != nil:
		return nil, err
	case m == nil && c.base == "":
		return nil, errors.New("the adapter names no base model to merge into: give one")
	case m == nil && !ondisk.IsDir(c.base):
		return nil, &fs.PathError{Op: "merge", Path: c.base, Err: fmt.Errorf("%w: it is no folder, and the Hub's cache lacks its weights", fs.ErrNotExist)}
	case m == nil:
		return nil, fmt.Errorf("merging needs weights that are not quantised, and the base model %s has none", c.base)
	}
	if err := c.mergeInto(m); err != nil {
		return nil, errors.Join(fmt.Errorf("merging into %s: %w", c.base, err), m.Close())
	}
	return m, nil
}

func (c *Checkpoint) mergeInto(m *Checkpoint) error {
	config, err := jsonl.Parse(c.peft)
	if err != nil {
		return err
	}
	layers, err := c.adaptedLayers(m)
	scale, errScale := peft.Scale(config)
	if err := errors.Join(checkMergeable(config, c.Tensors), err, errScale, config.Err()); err != nil {
		return err
	}
	original := indexOf(m.Tensors)
	m.Tensors = c.withSavedModules(m)
	for _, l := range layers {
		i := slices.IndexFunc(m.Tensors, func(t Tensor) bool { return t.Name == l.weight.Name })
		if i < 0 || l.magnitude.Name != "" && l.transposed {
			return fmt.Errorf("the update of %s has no weight that it can be added to: %w", l.module, errors.ErrUnsupported)
		}
		m.Tensors[i] = l.merged(float32(scale(l.module, l.a.Shape[0])))
	}
	changes := map[string]any{}
	for _, t := range m.Tensors {
		was, found := original.find(t.Name)
		switch {
		case embeddingName.MatchString(t.Name) && found && len(t.Shape) == 2 && len(was.Shape) == 2 && t.Shape[0] != was.Shape[0]:
			changes["vocab_size"] = t.Shape[0]
		case t.Name == "lm_head.weight":
			if c.adaptsEmbeddings(m) {
				changes["tie_word_embeddings"] = false
			}
		case !found || !slices.Equal(t.Shape, was.Shape):
			return fmt.Errorf("the adapter's %s, of shape %v, is not in the base, whose config would not describe it", t.Name, t.Shape)
		}
	}
	if m.configText, err = withFields(m.configText, changes); err != nil || m.Config == nil {
		return fmt.Errorf("the base needs a valid %s", configFile)
	}
	m.Info, m.counts, m.Config, m.base, m.unrounded = c.Info, c.counts, nullNonFinite(m.configText), c.base, c.unrounded
	m.files = maps.Clone(c.files)
	delete(m.files, adapterConfig)
	return errors.Join(m.addModelFiles(baseFolder(c.base)), m.check())
}

// checkMergeable refuses the variants of LoRA that are more than an update to the base's weights.
func checkMergeable(config *jsonl.Object, tensors []Tensor) error {
	refuse := func(key string) error {
		return fmt.Errorf("%s is %.40s, and only LoRA and DoRA on unchanged weights can be merged: %w", key, config.Raw(key), errors.ErrUnsupported)
	}
	if !strings.EqualFold(config.String("peft_type"), "LORA") {
		return refuse("peft_type")
	}
	if start := string(config.Raw("init_lora_weights")); start != "" && !slices.Contains(peft.PlainStarts, start) {
		return refuse("init_lora_weights")
	}
	for _, key := range config.Names() { // PEFT gains a variant with most releases, and switches it on by one of these
		isVariant := variantKey.MatchString(key) && !slices.Contains([]string{"use_rslora", "use_dora", "eva_config"}, key)
		if isVariant && !slices.Contains([]string{"null", "false", "[]", "{}"}, string(config.Raw(key))) {
			return refuse(key)
		}
	}
	for _, t := range tensors {
		if isFactor(t) && !peftFactor.MatchString(t.Name) {
			return fmt.Errorf("tensor %q is no factor of LoRA's: %w", t.Name, errors.ErrUnsupported)
		}
	}
	return nil
}

var variantKey = regexp.MustCompile(`^use_|_config$|^(alora_invocation_tokens|layer_replication|target_parameters|trainable_token_indices)$`)

// merged returns W + scale·B·A in fp32, a block of rows at a time. DoRA then gives each row its magnitude.
func (l *adaptedLayer) merged(scale float32) Tensor {
	w := l.weight
	n, rows, rank := w.bytes/int64(w.DType.size()), w.Shape[0], l.a.Shape[0]
	width := int(n) / max(1, rows)
	return Tensor{w.Name, F32, w.Shape, 4 * n, func(yield func([]byte) error) (err error) {
		a, errA := l.a.Float32s()
		b, errB := l.b.Float32s()
		var magnitudes []float32
		if l.magnitude.Name != "" {
			if magnitudes, err = l.magnitude.Float32s(); err == nil && len(magnitudes) != rows {
				err = fmt.Errorf("%s has %d values for %d rows", l.magnitude.Name, len(magnitudes), rows)
			}
		}
		if err := errors.Join(errA, errB, err); err != nil || n == 0 {
			return err
		}
		var update []float32
		var out []byte
		return inRows(w, width, func(row int, block []float32) error {
			height := len(block) / width
			update = slices.Grow(update[:0], len(block))[:len(block)]
			if l.transposed {
				gonum.Implementation{}.Sgemm(blas.Trans, blas.Trans, height, width, rank, 1, a[row:], rows, b, rank, 0, update, width)
			} else {
				gonum.Implementation{}.Sgemm(blas.NoTrans, blas.NoTrans, height, width, rank, 1, b[row*rank:], rank, a, width, 0, update, width)
			}
			for i, u := range update {
				block[i] += float32(u * scale) // rounded apart, as PEFT does it
			}
			for i := 0; magnitudes != nil && i < height; i++ {
				setNorm(block[i*width:][:width], magnitudes[row+i])
			}
			out = out[:0]
			for _, x := range block {
				out = binary.LittleEndian.AppendUint32(out, math.Float32bits(x))
			}
			return yield(out)
		})
	}}
}

// inRows hands over a tensor's values in blocks of whole rows, with the number of the first.
func inRows(t Tensor, width int, yield func(row int, block []float32) error) error {
	const height = 128
	block, row := make([]float32, 0, height*width), 0
	err := t.StreamFloat32s(func(values []float32) error {
		for len(values) > 0 {
			n := min(len(values), cap(block)-len(block))
			if block, values = append(block, values[:n]...), values[n:]; len(block) == cap(block) {
				if err := yield(row, block); err != nil {
					return err
				}
				block, row = block[:0], row+height
			}
		}
		return nil
	})
	if err != nil || len(block) == 0 {
		return err
	}
	return yield(row, block)
}

func setNorm(row []float32, norm float32) {
	var squares float64
	for _, x := range row {
		squares += float64(x) * float64(x)
	}
	factor := norm / float32(math.Sqrt(squares))
	for i := range row {
		row[i] *= factor
	}
}
