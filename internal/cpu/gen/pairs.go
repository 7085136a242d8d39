package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// These routines make and move pairs of bf16, and are for AVX512-BF16 alone.

// round returns low and then high in bf16. The allocator can't see into an
// encoded instruction, so it works in the registers that are handed out last.
func round(low, high vector) reg.Physical {
	x, y := target.physical(30), target.physical(31)
	VMOVAPS(low, x)
	VMOVAPS(high, y)
	roundBoth(x, y, x)
	return x
}

// words returns a vector of 32 words, for a permutation to take its order from.
func words(name string, word func(i int) int) vector {
	table, v := GLOBL(name, RODATA|NOPTR), ZMM()
	for i := range 32 {
		DATA(2*i, U16(word(i)))
	}
	VMOVUPS(table, v)
	return v
}

func narrow() {
	text("narrow", "func(dst, src []float32)")
	dst := Load(Param("dst").Base(), GP64())
	loop(func(s step) {
		x := s.load("src")
		half := reg.Vector.Lookup(round(x, x).PhysicalIndex(), reg.S256)
		to := Mem{Base: dst, Index: s.index, Scale: 2}
		if s.mask == nil {
			VMOVDQU16(half, to)
		} else {
			VMOVDQU16(half, s.mask, to)
		}
	}, "src")
	finish()
}

func interleave() {
	text("interleave", "func(dst, x, y []float32)")
	order := words("alternate", func(i int) int { return i/2 + i%2*16 })
	loop(func(s step) {
		out := ZMM()
		VPERMW(round(s.load("x"), s.load("y")), order, out)
		s.store("dst", out)
	}, "dst", "x", "y")
	finish()
}

// flipSquare moves 2×2 blocks of bf16, which are 8 bytes each: it transposes
// them, eight by eight, and swaps the two middle values of each.
func flipSquare() {
	text("flipSquare", "func(dst, src []float32, width int)")
	row := target.vectors * target.bytes
	dst, src, strips := Load(Param("dst").Base(), GP64()), Load(Param("src").Base(), GP64()), GP64()
	swap := words("swapMiddle", func(i int) int { return i&^3 | i>>1&1 | i&1<<1 })
	MOVQ(U32(target.vectors), strips)
	Label("strip")
	for j := range target.vectors {
		var r [8]vector
		for i := range r {
			at := Mem{Base: src, Disp: i*row + j*target.bytes}
			r[i] = ZMM()
			VPERMW(at, swap, r[i])
			PREFETCHT0(at.Offset(len(r) * row))
		}
		even, odd := binary(VPUNPCKLQDQ), binary(VPUNPCKHQDQ)
		for range 3 { // each round sorts by one more bit of the column
			var next [8]vector
			for i := range 4 {
				next[i], next[4+i] = even(r[2*i], r[2*i+1]), odd(r[2*i], r[2*i+1])
			}
			r, even, odd = next, quarters(0x88), quarters(0xdd)
		}
		for i, v := range r {
			VMOVUPS(v, Mem{Base: dst, Disp: (j*len(r) + i) * row})
		}
	}
	ADDQ(U32(8*row), src)
	ADDQ(U32(target.bytes), dst)
	DECQ(strips)
	JNZ(LabelRef("strip"))
	finish()
}

// quarters picks two 16-byte parts of x and then two of y.
func quarters(which uint64) func(x, y vector) vector {
	return binary(func(operands ...Op) { VSHUFI64X2(append([]Op{Imm(which)}, operands...)...) })
}
