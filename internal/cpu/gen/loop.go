package main

import (
	"fmt"
	"math"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// x86 writes the language for the target.
type x86 struct{}

func (x86) begin(name, signature string) { text(name, signature) }

func (x86) each(body func(iteration), slices ...string) {
	loop(func(s step) { body(s) }, slices...)
	finish()
}

// A step is one iteration of a loop: a vector's lanes, of which the last iteration masks some.
type step struct {
	slices map[string]reg.Register
	index  reg.Register
	mask   reg.Register // nil but in the last iteration
	others []versions   // if the step is [interleaved]
}

func (s step) at(slice string) Mem { return Mem{Base: s.slices[slice], Index: s.index, Scale: 4} }

// load reads zeros past the end.
func (s step) load(slice string) vector {
	v := target.virtual()
	switch {
	case s.mask == nil:
		VMOVUPS(s.at(slice), v)
		for i, other := range s.others {
			other[v] = target.virtual()
			VMOVUPS(s.at(slice).Offset((i+1)*target.bytes), other[v])
		}
	case hasMasks():
		VMOVUPS_Z(s.at(slice), s.mask, v)
	default:
		VMASKMOVPS(s.at(slice), s.mask, v)
	}
	return v
}

func (s step) store(slice string, v vector) {
	switch {
	case s.mask == nil:
		VMOVUPS(v, s.at(slice))
		for i, other := range s.others {
			VMOVUPS(other[v], s.at(slice).Offset((i+1)*target.bytes))
		}
	case hasMasks():
		VMOVUPS(v, s.mask, s.at(slice))
	default:
		VMASKMOVPS(v, s.mask, s.at(slice))
	}
}

// live returns v, with the lanes past the end taken from other.
func (s step) live(v vector, other func() vector) vector {
	if s.mask == nil {
		return v
	}
	out := target.virtual()
	if hasMasks() {
		VBLENDMPS(v, other(), s.mask, out)
	} else {
		VBLENDVPS(s.mask, v, other(), out)
	}
	return out
}

func hasMasks() bool { return target.bytes == avx512.bytes }

var masks *Mem // eight lanes of ones, then eight of zeros

// maskOff returns a mask without the last n lanes.
func maskOff(n reg.Register) reg.Register {
	if hasMasks() {
		on, mask := GP64(), K()
		MOVQ(U32(0xffff), on)
		SHRXQ(n, on, on)
		KMOVW(on.As32(), mask)
		return mask
	}
	if masks == nil {
		table := GLOBL("masks", RODATA|NOPTR)
		masks = &table
		for i := range 8 {
			DATA(8*i, U64(uint64(1-i/4)*math.MaxUint64))
		}
	}
	table, mask := GP64(), YMM()
	LEAQ(*masks, table)
	VMOVUPS(Mem{Base: table, Index: n, Scale: 4}, mask)
	return mask
}

// loop runs body over the length of the first of the named slice parameters.
func loop(body func(step), slices ...string) {
	loopOver(loadSlices(slices...), Load(Param(slices[0]).Len(), GP64()), body)
}

func loadSlices(params ...string) map[string]reg.Register {
	slices := map[string]reg.Register{}
	for _, name := range params {
		slices[name] = Load(Param(name).Base(), GP64())
	}
	return slices
}

// atATime is how many vectors the [interleaved] steps take that begin a loop.
var atATime []int

// loopOver runs body over as many values as left holds, and overwrites left.
func loopOver(slices map[string]reg.Register, left reg.Register, body func(step)) {
	lanes := Imm(uint64(target.lanes()))
	s := step{slices: slices, index: GP64()}
	XORQ(s.index, s.index)
	for _, n := range atATime {
		all, several := Imm(uint64(n*target.lanes())), s
		for range n - 1 {
			several.others = append(several.others, versions{})
		}
		start, enough := fmt.Sprint("vectors", n), fmt.Sprint("enough", n)
		JMP(LabelRef(enough))
		Label(start)
		on = interleaved{others: several.others}
		body(several)
		on = x86{}
		ADDQ(all, s.index)
		SUBQ(all, left)
		Label(enough)
		CMPQ(left, all)
		JGE(LabelRef(start))
	}
	SUBQ(lanes, left)
	JL(LabelRef("tail"))
	Label("loop")
	body(s)
	ADDQ(lanes, s.index)
	SUBQ(lanes, left)
	JGE(LabelRef("loop"))

	Label("tail")
	NEGQ(left) // now the number of lanes past the end
	CMPQ(left, lanes)
	JEQ(LabelRef("done"))
	s.mask = maskOff(left)
	body(s)
	Label("done")
}

func finish() {
	VZEROUPPER()
	RET()
}

// fold combines v into total, which has eight lanes whatever the target, so
// that AVX2 and AVX-512 take a sum in the same order.
func fold(op func(...Op), v, total vector) {
	op(total, v.AsY(), total)
	if hasMasks() {
		upper := YMM()
		VEXTRACTF64X4(Imm(1), v, upper)
		op(total, upper, total)
	}
}

func eight(x float64) vector {
	v := YMM()
	VMOVUPS(constant(x).AsY(), v)
	return v
}

// finishWith folds the eight lanes of v with op, and returns the result.
func finishWith(op func(...Op), v vector) {
	x, other := v.AsX(), XMM()
	VEXTRACTF128(Imm(1), v, other)
	op(other, x, x)
	VMOVHLPS(x, x, other)
	op(other, x, x)
	VMOVSHDUP(x, other)
	op(other, x, x)
	VZEROUPPER()
	Store(x, ReturnIndex(0))
	RET()
}

var constants = map[uint32]Mem{}

func constantAt(b uint32) Mem {
	if _, ok := constants[b]; !ok {
		constants[b] = ConstData(fmt.Sprintf("f%08x", b), U32(b))
	}
	return constants[b]
}

func (x86) bits(b uint32) vector {
	v := target.virtual()
	VBROADCASTSS(constantAt(b), v)
	return v
}

func (x86) scalar(param string) vector {
	basic, err := Param(param).Resolve()
	if err != nil {
		panic(err)
	}
	v := target.virtual()
	VBROADCASTSS(basic.Addr, v)
	return v
}

func binary(op func(...Op)) func(x, y vector) vector {
	return func(x, y vector) vector {
		out := target.virtual()
		op(y, x, out)
		return out
	}
}

func (x86) apply(op operation, x, y vector) vector {
	instructions := [...]func(...Op){
		opAdd: VADDPS, opSub: VSUBPS, opMul: VMULPS, opDiv: VDIVPS, opMin: VMINPS, opMax: VMAXPS, opAnd: target.and, opXor: target.xor,
	}
	return binary(instructions[op])(x, y)
}

func (x86) fma(x, y, z vector) vector {
	VFMADD231PS(x, y, z)
	return z
}

func (x86) affine(x, a, b vector) vector {
	VFMADD213PS(b, a, x)
	return x
}

func (x86) shiftLeft(x vector, n int) vector {
	VPSLLD(Imm(uint64(n)), x, x)
	return x
}

func (x86) mulUnlessBelow(x, floor, v, w vector) vector {
	const notLessThan = 5
	if hasMasks() {
		keep := K()
		VCMPPS(Imm(notLessThan), floor, x, keep)
		VMULPS_Z(w, v, keep, v)
	} else {
		VCMPPS(Imm(notLessThan), floor, x, floor)
		VMULPS(w, v, v)
		VANDPS(floor, v, v)
	}
	return v
}
