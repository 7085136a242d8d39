package main

import (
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
	text("transpose", "func(dst, src []float32, dstRow, srcRow, cols int)")
	dst, src := Load(Param("dst").Base(), GP64()), Load(Param("src").Base(), GP64())
	dstRow, srcRow, cols := bytesOf("dstRow"), bytesOf("srcRow"), Load(Param("cols"), GP64())
	strip := GP64()
	IMUL3Q(Imm(uint64(target.lanes())), srcRow, strip)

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
		PREFETCHT0(Mem{Base: row, Index: strip, Scale: 1})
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

// eachPanelRow calls move for each vector of each row that it reads from src.
// It writes so many rows of dst for each, until dst is full.
func eachPanelRow(srcRow reg.Register, rowsOut int, move func(v vector, to Mem)) {
	dst, src := Load(Param("dst").Base(), GP64()), Load(Param("src").Base(), GP64())
	left := Load(Param("dst").Len(), GP64())
	Label("row")
	for j := range target.vectors {
		at, v := j*target.bytes, target.virtual()
		if at%cacheLine == 0 {
			PREFETCHT0(Mem{Base: src, Index: srcRow, Scale: 8, Disp: at})
		}
		VMOVUPS(Mem{Base: src, Disp: at}, v)
		move(v, Mem{Base: dst, Disp: at})
	}
	ADDQ(srcRow, src)
	ADDQ(U32(rowsOut*target.vectors*target.bytes), dst)
	SUBQ(U32(rowsOut*target.vectors*target.lanes()), left)
	JG(LabelRef("row"))
	finish()
}

func gather() {
	text("gather", "func(dst, src []float32, srcRow int)")
	eachPanelRow(bytesOf("srcRow"), 1, func(v vector, to Mem) { VMOVUPS(v, to) })
}

func widen() {
	text("widen", "func(dst, src []float32, width int)")
	upper := bits(0xffff0000)
	eachPanelRow(bytesOf("width"), 2, func(pairs vector, to Mem) {
		odd := binary(target.and)(pairs, upper)
		VPSLLD(Imm(16), pairs, pairs)
		VMOVUPS(pairs, to)
		VMOVUPS(odd, to.Offset(target.vectors*target.bytes))
	})
}
