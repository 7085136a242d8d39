package main

import (
	"math"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

func arithmetic() {
	text("affine", "func(dst, x []float32, a, b float32)")
	a, b := scalar("a"), scalar("b")
	loop(func(s step) { s.store("dst", affine(s.load("x"), a, b)) }, "dst", "x")
	finish()

	text("axpy", "func(dst, x []float32, a float32)")
	a = scalar("a")
	loop(func(s step) { s.store("dst", fma(s.load("x"), a, s.load("dst"))) }, "dst", "x")
	finish()

	text("mulAffine", "func(dst, x, y []float32, a, b float32)")
	a, b = scalar("a"), scalar("b")
	loop(func(s step) { s.store("dst", mul(s.load("x"), affine(s.load("y"), a, b))) }, "dst", "x", "y")
	finish()

	text("mulAdd", "func(dst, x, y []float32)")
	loop(func(s step) { s.store("dst", fma(s.load("x"), s.load("y"), s.load("dst"))) }, "dst", "x", "y")
	finish()

	text("rotate", "func(x, y, cos, sin []float32, sign float32)")
	sign := scalar("sign")
	loop(func(s step) {
		x, y, cos, sin := s.load("x"), s.load("y"), s.load("cos"), mul(s.load("sin"), sign)
		s.store("x", sub(mul(x, cos), mul(y, sin)))
		s.store("y", add(mul(y, cos), mul(x, sin)))
	}, "x", "y", "cos", "sin")
	finish()
}

func reductions() {
	text("sum", "func(x []float32) float32")
	sum := zero()
	loop(func(s step) { VADDPS(s.load("x"), sum, sum) }, "x")
	finishWith(VADDPS, sum)

	text("dot", "func(x, y []float32) float32")
	sum = zero()
	loop(func(s step) { fma(s.load("x"), s.load("y"), sum) }, "x", "y")
	finishWith(VADDPS, sum)
}

func maximum() {
	text("max", "func(x []float32) float32")
	top, total := constant(math.Inf(-1)), eight(math.Inf(-1))
	loop(func(s step) { VMAXPS(top, s.live(s.load("x"), func() vector { return top }), top) }, "x")
	fold(VMAXPS, top, total)
	finishWith(VMAXPS, total)
}

// expFloor mirrors the constant of that name in package cpu.
const expFloor = -50

// exp returns eˣ to about two units in the last place, and 0 below expFloor.
// It splits x into n ln 2 + r, with |r| ≤ ½ ln 2, and returns 2ⁿ eʳ.
func exp(x vector) vector {
	const (
		ln2High     = 0x1.62ep-1 // so few bits that its product with n is exact
		notLessThan = 5
		shifter     = 0x1.8p23 + 127 // adding it leaves n, plus the exponent's bias, in the low bits
	)
	var keep reg.Register = YMM()
	if hasMasks() {
		keep = K()
	}
	VCMPPS(Imm(notLessThan), constant(expFloor), x, keep)
	r := least(constant(87), most(constant(expFloor), x))
	power := fma(r, constant(math.Log2E), constant(shifter))
	n := sub(power, constant(shifter))
	fma(n, constant(-ln2High), r)
	fma(n, constant(ln2High-math.Ln2), r)
	if hasMasks() {
		VPSLLD_Z(Imm(23), power, keep, power)
	} else {
		VPSLLD(Imm(23), power, power)
		VANDPS(keep, power, power)
	}
	return mul(polynomial(r, 1./720, 1./120, 1./24, 1./6, 1./2, 1, 1), power)
}

func sigmoid(x vector) vector {
	e := exp(least(constant(-expFloor), sub(zero(), x)))
	return div(constant(1), add(constant(1), e))
}

// The tanh form of GELU is x σ(u), with u = x (geluA + geluB x²).
const (
	geluA = 2 * math.Sqrt2 / math.SqrtPi
	geluB = geluA * 0.044715
)

func exponentials() {
	text("exp", "func(x []float32, a, b float32) float32")
	a, b, sum := scalar("a"), scalar("b"), eight(0)
	loop(func(s step) {
		e := exp(affine(s.load("x"), a, b))
		s.store("x", e)
		fold(VADDPS, s.live(e, zero), sum)
	}, "x")
	finishWith(VADDPS, sum)

	text("swiglu", "func(y, gate, up []float32)")
	loop(func(s step) {
		gate := s.load("gate")
		s.store("y", mul(mul(gate, sigmoid(gate)), s.load("up")))
	}, "y", "gate", "up")
	finish()

	text("swigluBackward", "func(dGate, dUp, dy, gate, up []float32)")
	loop(func(s step) {
		gate, dy := s.load("gate"), s.load("dy")
		on := sigmoid(gate)
		silu := mul(gate, on)
		s.store("dUp", mul(dy, silu))
		s.store("dGate", mul(mul(dy, s.load("up")), fma(silu, sub(constant(1), on), on)))
	}, "dGate", "dUp", "dy", "gate", "up")
	finish()

	text("geluTanh", "func(y, x []float32)")
	loop(func(s step) {
		x := s.load("x")
		s.store("y", mul(x, sigmoid(mul(x, polynomial(mul(x, x), geluB, geluA)))))
	}, "y", "x")
	finish()

	text("geluTanhBackward", "func(dx, dy, x []float32)")
	loop(func(s step) {
		x := s.load("x")
		square := mul(x, x)
		on := sigmoid(mul(x, polynomial(square, geluB, geluA)))
		slope := mul(mul(x, on), polynomial(square, 3*geluB, geluA))
		s.store("dx", mul(s.load("dy"), fma(slope, sub(constant(1), on), on)))
	}, "dx", "dy", "x")
	finish()

	// x Φ(x) = max(x, 0) − |x| Φ(−|x|), with erfc by Abramowitz and Stegun's
	// formula 7.1.26, whose error is below 1.5e-7.
	text("gelu", "func(y, x []float32)")
	loop(func(s step) {
		x := s.load("x")
		abs := most(sub(zero(), x), x)
		t := div(constant(1), polynomial(abs, 0.3275911/math.Sqrt2, 1))
		erfc := mul(polynomial(t, 1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592, 0),
			exp(mul(mul(x, x), constant(-0.5))))
		s.store("y", fma(mul(abs, constant(-0.5)), erfc, most(zero(), x)))
	}, "y", "x")
	finish()
}
