package main

import "math"

// These routines are the same for every machine.

func arithmetic() {
	on.begin("affine", "func(dst, x []float32, a, b float32)")
	a, b := on.scalar("a"), on.scalar("b")
	on.each(func(s iteration) { s.store("dst", affine(s.load("x"), a, b)) }, "dst", "x")

	on.begin("axpy", "func(dst, x []float32, a float32)")
	a = on.scalar("a")
	on.each(func(s iteration) { s.store("dst", fma(s.load("x"), a, s.load("dst"))) }, "dst", "x")

	on.begin("mulAffine", "func(dst, x, y []float32, a, b float32)")
	a, b = on.scalar("a"), on.scalar("b")
	on.each(func(s iteration) { s.store("dst", mul(s.load("x"), affine(s.load("y"), a, b))) }, "dst", "x", "y")

	on.begin("mulAdd", "func(dst, x, y []float32)")
	on.each(func(s iteration) { s.store("dst", fma(s.load("x"), s.load("y"), s.load("dst"))) }, "dst", "x", "y")

	on.begin("rotate", "func(x, y, cos, sin []float32, sign float32)")
	sign := on.scalar("sign")
	on.each(func(s iteration) {
		x, y, cos, sin := s.load("x"), s.load("y"), s.load("cos"), mul(s.load("sin"), sign)
		s.store("x", sub(mul(x, cos), mul(y, sin)))
		s.store("y", add(mul(y, cos), mul(x, sin)))
	}, "x", "y", "cos", "sin")
}

// expFloor mirrors the constant of that name in package cpu.
const expFloor = -50

// split returns r and 2ⁿ for x = n ln 2 + r, with |r| ≤ ½ ln 2.
func split(x vector) (r, power vector) {
	const (
		ln2High = 0x1.62ep-1     // so few bits that its product with n is exact
		shifter = 0x1.8p23 + 127 // adding it leaves n, plus the exponent's bias, in the low bits
	)
	r = least(constant(87), most(constant(expFloor), x))
	power = fma(r, constant(math.Log2E), constant(shifter))
	n := sub(power, constant(shifter))
	fma(n, constant(-ln2High), r)
	fma(n, constant(ln2High-math.Ln2), r)
	return r, on.shiftLeft(power, 23)
}

// exp returns eˣ to about two units in the last place, and 0 below expFloor.
func exp(x vector) vector {
	r, power := split(x)
	// Of those that give 1 at 0, this polynomial has the least relative error: 9.4e-8.
	e := polynomial(r, 0.00829029735, 0.0418980196, 0.166676372, 0.499991477, 0.999999702, 1)
	return on.mulUnlessBelow(x, constant(expFloor), e, power)
}

// tanh is m / (m + 2) for m = e²ˣ − 1, which is found without cancellation.
func tanh(x vector) vector {
	r, power := split(add(x, x))
	m := fma(mul(r, polynomial(r, 1./5040, 1./720, 1./120, 1./24, 1./6, 1./2, 1)), power, sub(power, constant(1)))
	return div(m, add(m, constant(2)))
}

// normalTail returns 2 Φ(−|x|) and exp(−x²/2), by Abramowitz and Stegun's
// formula 7.1.26, whose error is below 1.5e-7.
func normalTail(abs vector) (tail, bell vector) {
	t := div(constant(1), polynomial(abs, 0.3275911/math.Sqrt2, 1))
	bell = exp(mul(mul(abs, abs), constant(-0.5)))
	return mul(polynomial(t, 1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592, 0), bell), bell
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
	on.begin("softmaxBackward", "func(p, ds []float32, a, b, c, d float32)")
	a, b := on.scalar("a"), on.scalar("b")
	c, d := on.scalar("c"), on.scalar("d")
	on.each(func(s iteration) {
		p := exp(affine(s.load("p"), a, b))
		s.store("p", p)
		s.store("ds", mul(p, affine(s.load("ds"), c, d)))
	}, "p", "ds")

	on.begin("swiglu", "func(y, gate, up []float32)")
	on.each(func(s iteration) {
		gate := s.load("gate")
		s.store("y", mul(mul(gate, sigmoid(gate)), s.load("up")))
	}, "y", "gate", "up")

	on.begin("swigluBackward", "func(dGate, dUp, dy, gate, up []float32)")
	on.each(func(s iteration) {
		gate, dy := s.load("gate"), s.load("dy")
		on := sigmoid(gate)
		silu := mul(gate, on)
		s.store("dUp", mul(dy, silu))
		s.store("dGate", mul(mul(dy, s.load("up")), fma(silu, sub(constant(1), on), on)))
	}, "dGate", "dUp", "dy", "gate", "up")

	on.begin("geluTanh", "func(y, x []float32)")
	on.each(func(s iteration) {
		x := s.load("x")
		s.store("y", mul(x, sigmoid(mul(x, polynomial(mul(x, x), geluB, geluA)))))
	}, "y", "x")

	on.begin("geluTanhBackward", "func(dx, dy, x []float32)")
	on.each(func(s iteration) {
		x := s.load("x")
		square := mul(x, x)
		on := sigmoid(mul(x, polynomial(square, geluB, geluA)))
		slope := mul(mul(x, on), polynomial(square, 3*geluB, geluA))
		s.store("dx", mul(s.load("dy"), fma(slope, sub(constant(1), on), on)))
	}, "dx", "dy", "x")

	// x Φ(x) = max(x, 0) − |x| Φ(−|x|)
	on.begin("gelu", "func(y, x []float32)")
	on.each(func(s iteration) {
		x := s.load("x")
		abs := most(sub(zero(), x), x)
		tail, _ := normalTail(abs)
		s.store("y", fma(mul(abs, constant(-0.5)), tail, most(zero(), x)))
	}, "y", "x")

	// The slope is Φ(x) + x φ(x), with Φ(x) = ½ ± (½ − Φ(−|x|)).
	on.begin("geluBackward", "func(dx, dy, x []float32)")
	on.each(func(s iteration) {
		x := s.load("x")
		tail, bell := normalTail(most(sub(zero(), x), x))
		sign := on.apply(opAnd, x, on.bits(1<<31))
		cdf := add(constant(0.5), on.apply(opXor, polynomial(tail, -0.5, 0.5), sign))
		s.store("dx", mul(s.load("dy"), fma(mul(x, constant(1/(math.Sqrt2*math.SqrtPi))), bell, cdf)))
	}, "dx", "dy", "x")

	on.begin("tanh", "func(x []float32, a float32)")
	a = on.scalar("a")
	on.each(func(s iteration) { s.store("x", tanh(mul(s.load("x"), a))) }, "x")
}
