package main

import (
	"math"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// These routines move operands into panels. What they read is seldom in a
// cache, so each fetches ahead.

func bytesOf(param string) reg.Register {
	r := Load(Param(param), GP64())
	SHLQ(Imm(2), r)
	return r
}

// transpose turns a strip with a row for each lane, four columns at a time.
// Rows i, i+4 and so on share a register, whose parts are all transposed at once.
func transpose() {
	text("transpose", "func(dst, src []float32, dstRow, srcRow, cols, ahead int)")
	dst, src := Load(Param("dst").Base(), GP64()), Load(Param("src").Base(), GP64())
	dstRow, srcRow, cols := bytesOf("dstRow"), bytesOf("srcRow"), Load(Param("cols"), GP64())
	ahead := bytesOf("ahead")

	Label("block")
	row := GP64()
	MOVQ(src, row)
	r := [4]vector{target.virtual(), target.virtual(), target.virtual(), target.virtual()}
	for i := range target.lanes() {
		switch v, part := r[i%4], Imm(uint64(i/4)); {
		case i < 4:
			VMOVUPS(Mem{Base: row}, v.AsX())
		case target.bytes == avx2.bytes:
			VINSERTF128(part, Mem{Base: row}, v, v)
		default:
			VINSERTF32X4(part, Mem{Base: row}, v, v)
		}
		PREFETCHT0(Mem{Base: row, Index: ahead, Scale: 1})
		ADDQ(srcRow, row)
	}
	for _, unpack := range []func(...Op){VUNPCKLPS, VUNPCKHPS} {
		x, y := binary(unpack)(r[0], r[1]), binary(unpack)(r[2], r[3])
		for _, half := range []uint64{0x44, 0xee} {
			column := target.virtual()
			VSHUFPS(Imm(half), y, x, column)
			VMOVUPS(column, Mem{Base: dst})
			ADDQ(dstRow, dst)
		}
	}
	ADDQ(Imm(16), src)
	SUBQ(Imm(4), cols)
	JG(LabelRef("block"))
	finish()
}

// move stores a value for each of src's, and fetches eight rows ahead on both sides.
func move(name string, value func(step) vector) {
	text(name, "func(dst, src []float32, dstRow, srcRow, rows, cols int)")
	dstRow, srcRow, rows := bytesOf("dstRow"), bytesOf("srcRow"), Load(Param("rows"), GP64())
	slices := loadSlices("dst", "src")
	Label("row")
	loopOver(slices, Load(Param("cols"), GP64()), func(s step) {
		ahead := GP64()
		LEAQ(s.at("src"), ahead)
		PREFETCHT0(Mem{Base: ahead, Index: srcRow, Scale: 8})
		LEAQ(s.at("dst"), ahead)
		PREFETCHT0(Mem{Base: ahead, Index: dstRow, Scale: 8})
		s.store("dst", value(s))
	})
	ADDQ(dstRow, slices["dst"])
	ADDQ(srcRow, slices["src"])
	DECQ(rows)
	JG(LabelRef("row"))
	finish()
}

func widen() {
	text("widen", "func(dst, src []float32, width int)")
	dst, src := Load(Param("dst").Base(), GP64()), Load(Param("src").Base(), GP64())
	left := Load(Param("dst").Len(), GP64())
	upper := on.bits(0xffff0000)
	row := target.vectors * target.bytes
	Label("row")
	for at := 0; at < row; at += target.bytes {
		if at%cacheLine == 0 {
			PREFETCHT0(Mem{Base: src, Disp: 8*row + at})
		}
		pairs := target.virtual()
		VMOVUPS(Mem{Base: src, Disp: at}, pairs)
		odd := binary(target.and)(pairs, upper)
		VPSLLD(Imm(16), pairs, pairs)
		VMOVUPS(pairs, Mem{Base: dst, Disp: at})
		VMOVUPS(odd, Mem{Base: dst, Disp: row + at})
	}
	ADDQ(U32(row), src)
	ADDQ(U32(2*row), dst)
	SUBQ(U32(2*target.vectors*target.lanes()), left)
	JG(LabelRef("row"))
	finish()
}

// expand widens codes of a sign and so many more bits. Read as if it were normal, a code
// gives v. If it is subnormal, it means 2v less the least normal value, and that is below v just then.
func expand(name string, exponentBits, mantissaBits int) {
	text(name, "func(dst, words, scales []float32)")
	bits, bias := 1+exponentBits+mantissaBits, 1<<(exponentBits-1)-1
	slices, left := loadSlices("dst", "words", "scales"), Load(Param("words").Len(), GP64())
	row := target.vectors * target.bytes
	sign, magnitude := on.bits(1<<31), on.bits((1<<(bits-1)-1)<<(23-mantissaBits))
	rebias, leastNormal := on.bits(uint32(127-bias)<<23), constant(math.Ldexp(1, 1-bias))
	shifted := func(v vector, left int) vector {
		out := target.virtual()
		if left >= 0 {
			VPSLLD(Imm(uint64(left)), v, out)
		} else {
			VPSRLD(Imm(uint64(-left)), v, out)
		}
		return out
	}
	Label("row")
	for at := 0; at < row; at += target.bytes {
		if at%cacheLine == 0 {
			PREFETCHT0(Mem{Base: slices["words"], Disp: 8*row + at})
		}
		word, scale := target.virtual(), target.virtual()
		VMOVUPS(Mem{Base: slices["words"], Disp: at}, word)
		VMOVUPS(Mem{Base: slices["scales"], Disp: at}, scale)
		for i := range 32 / bits {
			v := on.apply(opAnd, shifted(word, 23-mantissaBits-i*bits), magnitude)
			VPADDD(rebias, v, v)
			v = least(v, sub(add(v, v), leastNormal))
			v = on.apply(opXor, v, on.apply(opAnd, shifted(word, 32-(i+1)*bits), sign))
			VMOVUPS(mul(v, scale), Mem{Base: slices["dst"], Disp: i*row + at})
		}
	}
	ADDQ(U32(row), slices["words"])
	ADDQ(U32(32/bits*row), slices["dst"])
	SUBQ(U32(target.vectors*target.lanes()), left)
	JG(LabelRef("row"))
	finish()
}
