package main

import (
	"fmt"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

const (
	tileRows  = 6
	unroll    = 4
	cacheLine = 64 // bytes
)

// The modes mirror those of package cpu.
const (
	_ = iota
	modeAdd
	modeResume
)

// tileType mirrors the struct of that name in package cpu.
const tileType = `struct {
	c, a, b []float32
	rows, depth, panels int
	cRow, aRow, aCol, bPanel int
	mode int
}`

// tile writes the matrix kernel, with one copy of the loops for each row count.
// It computes the first so many vectors of each panel's rows.
func tile(name string, vectors int, op multiplyAdd) {
	eachCount(name, "rows", func(rows int) { tileOf(rows, vectors, op) })
}

// eachCount writes a routine that takes a tile, with one body for each value of a field, from 1 to tileRows.
func eachCount(name, field string, body func(n int)) {
	text(name, "func(t *"+tileType+")")
	for n := tileRows; n > 0; n-- {
		fewer := fmt.Sprintf("below%d", n)
		CMPQ(Load(Dereference(Param("t")).Field(field), GP64()), Imm(uint64(n)))
		JNE(LabelRef(fewer))
		body(n)
		finish()
		Label(fewer)
	}
	RET()
}

// strideOf returns a field of the tile in bytes.
func strideOf(field string) reg.Register {
	r := Load(Dereference(Param("t")).Field(field), GP64())
	SHLQ(Imm(2), r)
	return r
}

// registerRows assigns the first registers by hand, since dotPairs must know their numbers.
func registerRows(rows, vectors int) [][]reg.Physical {
	registers := make([][]reg.Physical, rows)
	for i := range rows * vectors {
		registers[i/vectors] = append(registers[i/vectors], target.physical(i))
	}
	return registers
}

// eachOfC pairs each sum with its place in C.
func eachOfC(c reg.Register, sums [][]reg.Physical, do func(m Mem, sum reg.Physical)) {
	row, cRow := GP64(), strideOf("cRow")
	MOVQ(c, row)
	for i := range sums {
		for j, sum := range sums[i] {
			do(Mem{Base: row, Disp: j * target.bytes}, sum)
		}
		ADDQ(cRow, row)
	}
}

// storeC ends a tile as its mode says.
func storeC(c reg.Register, sums [][]reg.Physical, label string) {
	CMPQ(Load(Dereference(Param("t")).Field("mode"), GP64()), Imm(modeAdd))
	JNE(LabelRef(label))
	eachOfC(c, sums, func(m Mem, sum reg.Physical) { VADDPS(m, sum, sum) })
	Label(label)
	eachOfC(c, sums, func(m Mem, sum reg.Physical) { VMOVUPS(sum, m) })
}

func tileOf(rows, vectors int, op multiplyAdd) {
	set := target
	label := func(name string) string { return fmt.Sprintf("%s%d", name, rows) }
	t := Dereference(Param("t"))
	width := set.vectors * set.bytes

	c, panel := Load(t.Field("c").Base(), GP64()), Load(t.Field("b").Base(), GP64())
	panels := Load(t.Field("panels"), GP64())
	aRow, aCol := strideOf("aRow"), strideOf("aCol")
	aRow3, aRow5, ahead := GP64(), GP64(), GP64()
	LEAQ(Mem{Base: aRow, Index: aRow, Scale: 2}, aRow3)
	LEAQ(Mem{Base: aRow, Index: aRow, Scale: 4}, aRow5)
	LEAQ(Mem{Base: Load(t.Field("a").Base(), GP64()), Index: aRow3, Scale: 2}, ahead)

	registers := registerRows(rows+1, vectors)
	sums := registers[:rows]
	columns := registers[rows]
	x := set.physical((rows + 1) * vectors)

	Label(label("panel"))
	CMPQ(Load(t.Field("mode"), GP64()), Imm(modeResume))
	JNE(LabelRef(label("clear")))
	eachOfC(c, sums, func(m Mem, sum reg.Physical) { VMOVUPS(m, sum) })
	JMP(LabelRef(label("start")))
	Label(label("clear"))
	eachOfC(c, sums, func(m Mem, sum reg.Physical) {
		set.xor(sum, sum, sum)
		PREFETCHT0(m)
	})

	Label(label("start"))
	a, b, depth := Load(t.Field("a").Base(), GP64()), GP64(), Load(t.Field("depth"), GP64())
	MOVQ(panel, b)
	rowsOfA := sixApart(a, aRow, aRow3, aRow5)
	steps := func(n int, transposed bool) {
		for k := range n {
			if transposed {
				PREFETCHT1(Mem{Base: a, Disp: 2 * cacheLine})
			}
			for j, column := range columns {
				at := Mem{Base: b, Disp: k*width + j*set.bytes}
				VMOVUPS(at, column)
				if set.bytes == cacheLine { // at this pace, the hardware fetches too late
					PREFETCHT0(at.Offset(2 * width))
				}
			}
			for i := range sums {
				VBROADCASTSS(rowsOfA[i], x)
				for j, sum := range sums[i] {
					op(columns[j], x, sum)
				}
			}
			ADDQ(aCol, a)
		}
		ADDQ(U32(n*width), b)
		SUBQ(Imm(uint64(n)), depth)
	}
	if rows == tileRows {
		Comment("If A is transposed, later calls read further along the same lines.")
		CMPQ(aRow, Imm(4))
		JNE(LabelRef(label("plain")))
		Label(label("transposed"))
		CMPQ(depth, Imm(unroll))
		JL(LabelRef(label("rest")))
		steps(unroll, true)
		JMP(LabelRef(label("transposed")))

		Label(label("plain"))
		Comment("Each panel fetches the rows of A that the next call will need.")
		fetch := GP64()
		MOVQ(ahead, fetch)
		JMP(LabelRef(label("whole")))
		Label(label("unrolled"))
		for _, row := range rowsOfA {
			row.Base = fetch
			PREFETCHT1(row)
		}
		LEAQ(Mem{Base: fetch, Index: aCol, Scale: unroll}, fetch)
		steps(unroll, false)
		Label(label("whole"))
		CMPQ(depth, Imm(unroll))
		JGE(LabelRef(label("unrolled")))
		Label(label("rest"))
	}
	TESTQ(depth, depth)
	JZ(LabelRef(label("summed")))
	Label(label("step"))
	steps(1, false)
	JNZ(LabelRef(label("step")))

	Label(label("summed"))
	storeC(c, sums, label("store"))
	ADDQ(U32(width), c)
	ADDQ(strideOf("bPanel"), panel)
	DECQ(panels)
	JNZ(LabelRef(label("panel")))
}

// rowTile writes the kernel for one row of A, and up to tileRows panels at once.
// That product waits for memory, which serves several streams faster than one.
func rowTile() { eachCount("rowTile", "panels", rowTileOf) }

func rowTileOf(panels int) {
	set := target
	t := Dereference(Param("t"))
	label := func(name string) string { return fmt.Sprintf("%s%d", name, panels) }
	width := set.vectors * set.bytes
	c, a, b := Load(t.Field("c").Base(), GP64()), Load(t.Field("a").Base(), GP64()), Load(t.Field("b").Base(), GP64())
	aCol, depth := Load(t.Field("aCol"), GP64()), Load(t.Field("depth"), GP64())
	step, step3, step5 := Load(t.Field("bPanel"), GP64()), GP64(), GP64()
	SHLQ(Imm(2), step)
	LEAQ(Mem{Base: step, Index: step, Scale: 2}, step3)
	LEAQ(Mem{Base: step, Index: step, Scale: 4}, step5)
	starts := sixApart(b, step, step3, step5)
	each := func(do func(inC, inB Mem, sum reg.Physical)) {
		for i := range panels * set.vectors {
			do(Mem{Base: c, Disp: i * set.bytes}, starts[i/set.vectors].Offset(i%set.vectors*set.bytes), set.physical(i))
		}
	}

	each(func(_, _ Mem, sum reg.Physical) { set.xor(sum, sum, sum) })
	CMPQ(Load(t.Field("mode"), GP64()), Imm(modeResume))
	JNE(LabelRef(label("step")))
	each(func(inC, _ Mem, sum reg.Physical) { VMOVUPS(inC, sum) })

	Label(label("step"))
	x := set.physical(panels * set.vectors)
	VBROADCASTSS(Mem{Base: a}, x)
	each(func(_, inB Mem, sum reg.Physical) {
		if VFMADD231PS(inB, x, sum); inB.Disp%cacheLine == 0 {
			PREFETCHT0(inB.Offset(8 * cacheLine))
		}
	})
	LEAQ(Mem{Base: a, Index: aCol, Scale: 4}, a)
	ADDQ(U32(width), b)
	DECQ(depth)
	JNZ(LabelRef(label("step")))

	CMPQ(Load(t.Field("mode"), GP64()), Imm(modeAdd))
	JNE(LabelRef(label("store")))
	each(func(inC, _ Mem, sum reg.Physical) { VADDPS(inC, sum, sum) })
	Label(label("store"))
	each(func(inC, _ Mem, sum reg.Physical) { VMOVUPS(sum, inC) })
}

// sixApart addresses six places a step apart, given three and five times the step.
func sixApart(base, step, step3, step5 reg.Register) [tileRows]Mem {
	return [tileRows]Mem{
		{Base: base}, {Base: base, Index: step, Scale: 1}, {Base: base, Index: step, Scale: 2},
		{Base: base, Index: step3, Scale: 1}, {Base: base, Index: step, Scale: 4}, {Base: base, Index: step5, Scale: 1},
	}
}

// limit writes a loop of nothing but op, each of which does so many
// multiply-adds in a lane. Benchmarks compare the products with it.
func limit(name string, op multiplyAdd, perLane int) {
	const sums = 12
	text(name, "func(multiplies int)")
	left := Load(Param("multiplies"), GP64())
	VZEROALL()
	Label("loop")
	for i := range sums {
		op(target.physical(sums), target.physical(sums+1), target.physical(i))
	}
	SUBQ(U32(sums*target.lanes()*perLane), left)
	JG(LabelRef("loop"))
	finish()
}
