package lora

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"

	"github.com/x448/float16"

	"github.com/assay/assay/checkpoint"
	"github.com/assay/assay/internal/bf16"
	"github.com/assay/assay/internal/peft"
)

// A savedEmbedding identifies an embedding or a head that PEFT saved beside an
// adapter. PEFT does so whenever they might have changed, and loads them in place
// of the model's own. Mostly they have not changed, and a digest is enough to tell.
type savedEmbedding struct {
	name   string // as transformers names the weight
	dtype  checkpoint.DType
	shape  []int
	digest [sha256.Size]byte
}

var embeddingTensor = regexp.MustCompile(`^(?:base_model\.model\.)?((?:.+\.)?(?:embed_tokens|embed_in|wte|lm_head|embed_out))(?:\.base_layer)?\.(.+)$`)

// takeEmbeddings returns the embeddings among an adapter's tensors, and the other tensors.
func takeEmbeddings(tensors []checkpoint.Tensor) (saved []savedEmbedding, others []checkpoint.Tensor, err error) {
	for _, t := range tensors {
		parts := embeddingTensor.FindStringSubmatch(peft.Unwrap(t.Name))
		if parts == nil || visionLayer.MatchString(parts[1]) {
			others = append(others, t)
			continue
		}
		if parts[2] != "weight" {
			return nil, nil, fmt.Errorf("%w: it adapts %s (tensor %q), and only the layers of the blocks take an adapter", errors.ErrUnsupported, parts[1], t.Name)
		}
		e := savedEmbedding{name: parts[1] + ".weight", dtype: t.DType, shape: t.Shape}
		if e.digest, err = digestAs(t.DType, t); err != nil {
			return nil, nil, err
		}
		saved = append(saved, e)
	}
	return saved, others, nil
}

// digestAs hashes a tensor's values, rounded as a trainer that holds them in dtype would.
func digestAs(dtype checkpoint.DType, t checkpoint.Tensor) (digest [sha256.Size]byte, _ error) {
	values, err := t.Float32s()
	hash := sha256.New()
	var data []byte
	for chunk := range slices.Chunk(values, 1<<14) {
		data = data[:0]
		for _, v := range chunk {
			bits := math.Float32bits(v)
			switch dtype {
			case checkpoint.BF16:
				bits = uint32(bf16.Round(v))
			case checkpoint.F16:
				bits = uint32(float16.Fromfloat32(v))
			}
			data = binary.LittleEndian.AppendUint32(data, bits)
		}
		hash.Write(data)
	}
	return [sha256.Size]byte(hash.Sum(nil)), err
}

// CheckEmbeddings compares the embeddings that PEFT saved with the adapter, if
// it saved any, with a model's, which find returns by their names in
// transformers. Ones that were trained or resized are an [errors.ErrUnsupported].
// Package lm and [Adapter.Merge] call it.
func (a *Adapter) CheckEmbeddings(find func(name string) (checkpoint.Tensor, bool)) error {
	if a == nil || find == nil {
		return errors.New("both an adapter and a function to find tensors are needed")
	}
	for _, e := range a.embeddings {
		t, ok := find(e.name)
		if !ok {
			return fmt.Errorf("%w: it was saved with %s, which the model lacks", ErrMismatch, e.name)
		}
		digest, err := digestAs(e.dtype, t)
		if err != nil {
			return err
		}
		if !slices.Equal(t.Shape, e.shape) || digest != e.digest {
			return fmt.Errorf("%w: the adapter was saved with its own %s, of shape %v, which differs from the model's, of shape %v: save the model with those embeddings, and name that as the base",
				errors.ErrUnsupported, e.name, e.shape, t.Shape)
		}
	}
	return nil
}
