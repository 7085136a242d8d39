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
	atATime        []int // as its registers allow
}

var (
	avx2   = isa{"AVX2", 2, 32, YMM, reg.S256, VXORPS, VANDPS, []int{2}}
	avx512 = isa{"AVX512", 4, 64, ZMM, reg.S512, VPXORD, VPANDD, []int{4}}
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

// dotPairs is VDPBF16PS.
func dotPairs(x, y, sum reg.Physical) { encode(prefixF3, 0x52, x, y, sum) }

// roundBoth is VCVTNE2PS2BF16: the lower half of out is low in bf16, and the upper high.
func roundBoth(low, high, out reg.Physical) { encode(prefixF2, 0x72, low, high, out) }

const (
	prefixF3 = 0b10
	prefixF2 = 0b11
)

// encode writes an instruction that Go's assembler lacks: EVEX.512.prefix.0F38.W0 opcode /r.
// Its first bytes hold the registers' high bits, inverted.
func encode(prefix, opcode uint32, x, y, out reg.Physical) {
	rm, v, r := uint32(x.PhysicalIndex()), uint32(y.PhysicalIndex()), uint32(out.PhysicalIndex())
	not := func(register, bit uint32) uint32 { return ^register >> bit & 1 }
	p0 := not(r, 3)<<7 | not(rm, 4)<<6 | not(rm, 3)<<5 | not(r, 4)<<4 | 0b0010
	p1 := ^v&15<<3 | 0b100 | prefix
	p2 := 0b10<<5 | not(v, 4)<<3
	modRM := 0b11<<6 | r&7<<3 | rm&7
	Instruction(&ir.Instruction{Opcode: "LONG", Operands: []Op{U32(0x62 | p0<<8 | p1<<16 | p2<<24)}})
	Instruction(&ir.Instruction{Opcode: "WORD", Operands: []Op{U16(opcode | modRM<<8)}})
}
