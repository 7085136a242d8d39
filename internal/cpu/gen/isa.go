package main

import (
	. "github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/ir"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// An isa is an instruction set. A row of a panel is so many of its vectors.
type isa struct {
	name           string
	vectors, bytes int
	virtual        func() reg.VecVirtual
	spec           reg.Spec
	xor, and       func(...Op)
}

var (
	avx2   = isa{"AVX2", 2, 32, YMM, reg.S256, VXORPS, VANDPS}
	avx512 = isa{"AVX512", 4, 64, ZMM, reg.S512, VPXORD, VPANDD}
)

// target is the instruction set of the routine being written.
var target isa

func (s isa) lanes() int { return s.bytes / 4 }

func (s isa) physical(i int) reg.Physical { return reg.Vector.Lookup(reg.Index(i), s.spec) }

// text starts a routine for the target.
func text(name, signature string) { TEXT(name+target.name, NOSPLIT, signature) }

// A multiplyAdd adds the products of x and y to sum.
type multiplyAdd func(x, y, sum reg.Physical)

func fused(x, y, sum reg.Physical) { VFMADD231PS(x, y, sum) }

// dotPairs is VDPBF16PS, which Go's assembler lacks: EVEX.512.F3.0F38.W0 52 /r.
// The prefix holds the registers' high bits, inverted.
func dotPairs(x, y, sum reg.Physical) {
	rm, v, r := uint32(x.PhysicalIndex()), uint32(y.PhysicalIndex()), uint32(sum.PhysicalIndex())
	not := func(register, bit uint32) uint32 { return ^register >> bit & 1 }
	p0 := not(r, 3)<<7 | not(rm, 4)<<6 | not(rm, 3)<<5 | not(r, 4)<<4 | 0b0010
	p1 := ^v&15<<3 | 0b110
	p2 := 0b10<<5 | not(v, 4)<<3
	modRM := 0b11<<6 | r&7<<3 | rm&7
	Instruction(&ir.Instruction{Opcode: "LONG", Operands: []Op{U32(0x62 | p0<<8 | p1<<16 | p2<<24)}})
	Instruction(&ir.Instruction{Opcode: "WORD", Operands: []Op{U16(0x52 | modRM<<8)}})
}
