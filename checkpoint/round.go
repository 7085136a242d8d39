package checkpoint

import (
	_ "embed"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/x448/float16"

	"github.com/assay/assay/internal/bf16"
	"github.com/assay/assay/internal/finite"
)

// ErrNotFinite reports a step whose training has diverged. It is not frozen, and other steps may still be.
var ErrNotFinite = errors.New("the weights are not finite")

// fp32Tensors has lines of a model_type, a dtype, and an expression for the
// tensors that transformers then keeps in fp32. bench/freeze/make_fp32_tensors.py makes it.
//
//go:embed fp32_tensors.txt
var fp32Tensors string

var modelTypes = regexp.MustCompile(`"model_type"\s*:\s*"([\w.-]+)"`)

// frozenTypes returns the function that says what each tensor is frozen to, if the model is to dtype.
func (c *Checkpoint) frozenTypes(dtype DType) func(Tensor) DType {
	patterns := []string{"e_score_correction_bias"} // even with custom code, or no config
	for _, match := range modelTypes.FindAllSubmatch(c.Config, -1) {
		if _, rest, listed := strings.Cut("\n"+fp32Tensors, fmt.Sprintf("\n%s %s ", match[1], dtype)); listed {
			patterns = append(patterns, strings.Fields(rest)[0])
		}
	}
	kept := regexp.MustCompile(strings.Join(patterns, "|"))
	// A two-block adapter's update is the difference of two products, each far larger than itself, so any rounding would spoil it.
	keepAll := isTwoBlock(c.Tensors)
	return func(t Tensor) DType {
		switch name := strings.ReplaceAll(t.Name, ".block_sparse_moe.", ".mlp."); { // as transformers renames it
		case !t.DType.floating() || t.DType == dtype:
			return t.DType
		case keepAll || kept.MatchString(name):
			return F32
		}
		return dtype
	}
}

var configDType = regexp.MustCompile(`("(?:torch_)?dtype"\s*:\s*)"b?float\d+"`)

// withDType has a config name the type that was asked for, since transformers loads weights as their config says.
func withDType(config []byte, dtype DType) []byte {
	if dtype == BF16 { // which any type that it names holds well enough
		return config
	}
	return configDType.ReplaceAll(config, []byte(`$1"`+dtypes[dtype].torch+`"`))
}

// mayBeInfinite matches the buffers in which models keep masks and open bounds.
var mayBeInfinite = regexp.MustCompile(`(mask|masked_bias|[._]min|[._]max|min_val|max_val)$`)

// rounded returns a floating tensor as BF16, F16 or F32, rounded as PyTorch
// does it: to float32, and then to nearest even. Reading it ends in an error
// if a value is not finite. With its own type, any tensor is only checked.
func rounded(t Tensor, to DType) Tensor {
	if !t.DType.floating() {
		return t
	}
	if !to.freezable() {
		to = F32
	}
	size, toSize, infiniteIsFine := t.DType.size(), to.size(), mayBeInfinite.MatchString(t.Name)
	convert := func(yield func([]byte) error) error {
		out, wide := bytePool.Get().(*[chunkBytes]byte), valuePool.Get().(*[]float32)
		defer bytePool.Put(out)
		defer valuePool.Put(wide)
		var notFinite, overflows int
		err := t.chunks(func(chunk []byte) error {
			if len(chunk) == 0 {
				return yield(nil)
			}
			for src := range slices.Chunk(chunk, chunkBytes/max(size, toSize)*size) {
				n := len(src) / size
				dst := out[:n*toSize]
				switch {
				case t.DType == BF16 && to == BF16 && allFinite(src):
					dst = src
				case t.DType == F32 && to != F16 && narrowFinite(dst, src): // which has filled dst, if it is of bf16
					if to == F32 {
						dst = src
					}
				default:
					*wide = slices.Grow((*wide)[:0], n)[:n]
					decodeFloats(*wide, src, t.DType)
					for i, x := range *wide {
						switch y := encodeFloat(dst[i*toSize:], x, to); {
						case finite.Is(y), infiniteIsFine && math.IsInf(float64(x), 0):
						case finite.Is(x) && to == F16:
							overflows++
						default:
							notFinite++
						}
					}
				}
				if err := yield(dst); err != nil {
					return err
				}
			}
			return nil
		})
		switch {
		case err == nil && notFinite > 0:
			return fmt.Errorf("%w: %d of its values are NaN or infinite", ErrNotFinite, notFinite)
		case err == nil && overflows > 0:
			return fmt.Errorf("%d of its values overflow float16, whose largest is 65504: freeze with --dtype bfloat16 or float32", overflows)
		}
		return err
	}
	return Tensor{t.Name, to, t.Shape, t.bytes / int64(size) * int64(toSize), convert}
}

// encodeFloat puts x at the start of dst, and returns what it has become.
func encodeFloat(dst []byte, x float32, to DType) float32 {
	switch to {
	case BF16:
		bits := bf16.Round(x)
		binary.LittleEndian.PutUint16(dst, bits)
		return math.Float32frombits(uint32(bits) << 16)
	case F16:
		half := float16.Fromfloat32(x)
		binary.LittleEndian.PutUint16(dst, half.Bits())
		return half.Float32()
	}
	binary.LittleEndian.PutUint32(dst, math.Float32bits(x))
	return x
}
