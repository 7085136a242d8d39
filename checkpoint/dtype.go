package checkpoint

import (
	"encoding/binary"
	"math"

	"github.com/x448/float16"
)

// A DType is the type of a tensor's elements, spelled as safetensors spells it.
type DType string

// The types of weights. Files may also hold "I8" to "I64", "U16" to "U64",
// "BOOL", "C64", "F8_E4M3" and "F8_E5M2".
const (
	F64  DType = "F64"
	F32  DType = "F32"
	F16  DType = "F16"
	BF16 DType = "BF16"
	U8   DType = "U8"
)

const (
	f8e4m3 DType = "F8_E4M3"
	f8e5m2 DType = "F8_E5M2"
)

// dtypes gives each type's bytes in an element, and its names in PyTorch: as a dtype, and as any class of storage.
var dtypes = map[DType]struct {
	size           int
	torch, storage string
}{
	F64: {8, "float64", "Double"}, F32: {4, "float32", "Float"}, F16: {2, "float16", "Half"}, BF16: {2, "bfloat16", "BFloat16"},
	"I64": {8, "int64", "Long"}, "I32": {4, "int32", "Int"}, "I16": {2, "int16", "Short"}, "I8": {1, "int8", "Char"},
	"U64": {8, "uint64", ""}, "U32": {4, "uint32", ""}, "U16": {2, "uint16", ""}, U8: {1, "uint8", "Byte"},
	f8e4m3: {1, "float8_e4m3fn", ""}, f8e5m2: {1, "float8_e5m2", ""}, "C64": {8, "complex64", "ComplexFloat"}, "BOOL": {1, "bool", "Bool"},
}

// dtypeNamed returns the type that PyTorch's name for a dtype or a storage stands for, or "". Go's numbers have the same names.
func dtypeNamed(name string) DType {
	for dtype, d := range dtypes {
		if name == d.torch || d.storage != "" && name == d.storage+"Storage" {
			return dtype
		}
	}
	return ""
}

// size returns the bytes in one element, or 0 for an unknown type.
func (d DType) size() int { return dtypes[d].size }

// freezable reports whether weights can be rounded to the type.
func (d DType) freezable() bool { return d == BF16 || d == F16 || d == F32 }

func (d DType) floating() bool {
	return d == F64 || d == F32 || d == F16 || d == BF16 || d == f8e4m3 || d == f8e5m2
}

// decodeFloats fills dst from little-endian elements of a floating type.
func decodeFloats[T float32 | float64](dst []T, src []byte, d DType) {
	switch d {
	case F64:
		for i := range dst {
			dst[i] = T(math.Float64frombits(binary.LittleEndian.Uint64(src[8*i : 8*i+8])))
		}
	case F32:
		for i := range dst {
			dst[i] = T(math.Float32frombits(binary.LittleEndian.Uint32(src[4*i : 4*i+4])))
		}
	case BF16:
		for i := range dst {
			dst[i] = T(math.Float32frombits(uint32(binary.LittleEndian.Uint16(src[2*i:2*i+2])) << 16))
		}
	case F16:
		for i := range dst {
			dst[i] = T(float16.Frombits(binary.LittleEndian.Uint16(src[2*i : 2*i+2])).Float32())
		}
	case f8e5m2: // the upper byte of an fp16
		for i := range dst {
			dst[i] = T(float16.Frombits(uint16(src[i]) << 8).Float32())
		}
	case f8e4m3:
		for i := range dst {
			dst[i] = T(fromE4M3(src[i]))
		}
	}
}

// fromE4M3 decodes PyTorch's float8_e4m3fn, which has one NaN and no infinity.
func fromE4M3(b byte) float32 {
	if b&0x7F == 0x7F {
		return float32(math.NaN())
	}
	// The same fields, placed in an fp16, have an exponent bias of 15 for 7.
	return float16.Frombits(uint16(b&0x80)<<8|uint16(b&0x7F)<<7).Float32() * (1 << 8)
}

// decodeInt reads the little-endian integer or bool that b holds.
func decodeInt(b []byte, d DType) int64 {
	var x uint64
	for i, v := range b {
		x |= uint64(v) << (8 * i)
	}
	if d[0] == 'I' {
		unused := 64 - 8*len(b)
		return int64(x) << unused >> unused
	}
	return int64(x)
}
