package checkpoint

import (
	"encoding/binary"
	"slices"

	"github.com/assay/assay/internal/bf16"
)

const bf16Exponent = 0x7F80

// toBF16 returns a floating tensor in bf16, and any other as it is. As the
// result is read, its NaNs and infinities are added to nonFinite[t.Name].
func toBF16(t Tensor, nonFinite map[string]int64) Tensor {
	if !t.DType.floating() {
		return t
	}
	size := t.DType.size()
	convert := func(yield func([]byte) error) error {
		most := min(t.bytes, chunkBytes) / int64(size)
		out := make([]byte, 2*most)
		var wide []float32
		return t.chunks(func(chunk []byte) error {
			if len(chunk) == 0 {
				return yield(nil)
			}
			for src := range slices.Chunk(chunk, chunkBytes) {
				n := len(src) / size
				dst := out[:2*n]
				switch {
				case t.DType == BF16 && allFinite(src):
					dst = src
				case t.DType == F32 && narrowFinite(dst, src): // which has filled dst
				default:
					wide = slices.Grow(wide[:0], n)[:n]
					decodeFloats(wide, src, t.DType)
					if count := narrow(dst, wide); count > 0 {
						nonFinite[t.Name] += count
					}
				}
				if err := yield(dst); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return Tensor{t.Name, BF16, t.Shape, t.bytes / int64(size) * 2, convert}
}

// narrow writes src as bf16, and counts the results that are not finite.
func narrow(dst []byte, src []float32) (nonFinite int64) {
	for i, x := range src {
		rounded := bf16.Round(x)
		if rounded&bf16Exponent == bf16Exponent {
			nonFinite++
		}
		binary.LittleEndian.PutUint16(dst[2*i:2*i+2], rounded)
	}
	return nonFinite
}

// allFinite checks bf16 values, four in each 64-bit word. It reports false unless src is whole words.
func allFinite(src []byte) bool {
	const each = 0x0001_0001_0001_0001
	var carries uint64
	for ; len(src) >= 8; src = src[8:] {
		carries |= binary.LittleEndian.Uint64(src)&(each*bf16Exponent) + each*0x80 // only a full exponent carries into the sign
	}
	return len(src) == 0 && carries&(each*0x8000) == 0
}

// narrowWords is [narrow] for the usual case, with two float32s in each
// 64-bit word and no branch on their values. It reports false, and dst is then
// undefined, unless src is whole groups of four and every result is finite.
func narrowWords(dst, src []byte) bool {
	const (
		both    = 1<<32 | 1
		signs   = both * 0x8000_0000
		toLimit = both * (0x8000_0000 - 0x7F7F_8000) // carries into the sign what would round to infinity
	)
	var overflow uint64
	for ; len(src) >= 16 && len(dst) >= 8; src, dst = src[16:], dst[8:] {
		a, b := binary.LittleEndian.Uint64(src), binary.LittleEndian.Uint64(src[8:])
		overflow |= (a&^signs + toLimit) | (b&^signs + toLimit)
		a = (a + both*0x7FFF + a>>16&both) >> 16 & (both * 0xFFFF)
		b = (b + both*0x7FFF + b>>16&both) >> 16 & (both * 0xFFFF)
		binary.LittleEndian.PutUint64(dst, uint64(uint32(a|a>>16))|(b|b>>16)<<32)
	}
	return len(src) == 0 && overflow&signs == 0
}
