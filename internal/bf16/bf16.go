// Package bf16 rounds to bfloat16, which is the upper half of a float32.
package bf16

import "math"

// Round rounds to nearest, and a tie to even, as PyTorch does.
func Round(x float32) uint16 {
	if x != x {
		return 0x7FC0 // rounding could carry a NaN into an infinity or a zero
	}
	bits := math.Float32bits(x)
	return uint16((bits + 0x7FFF + bits>>16&1) >> 16)
}
