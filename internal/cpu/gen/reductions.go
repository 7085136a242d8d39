package main

import (
	"math"

	. "github.com/mmcloughlin/avo/build"
)

// These routines fold their lanes in an order that AVX2 and AVX-512 share.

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

// expAndSum keeps sixteen sums. In AVX2 they are two vectors, which take turns.
func expAndSum() {
	text("exp", "func(x []float32, a, b float32) float32")
	a, b, sum, waiting := on.scalar("a"), on.scalar("b"), zero(), zero()
	gather := func(e vector) {
		if hasMasks() {
			VADDPS(sum, e, sum)
			return
		}
		grown := target.virtual()
		VADDPS(sum, e, grown)
		VMOVAPS(waiting, sum)
		VMOVAPS(grown, waiting)
	}
	loop(func(s step) {
		e := exp(affine(s.load("x"), a, b))
		s.store("x", e)
		gather(s.live(e, zero))
		for _, other := range s.others {
			gather(other[e])
		}
	}, "x")
	total := YMM()
	VMOVAPS(waiting.AsY(), total)
	fold(VADDPS, sum, total)
	finishWith(VADDPS, total)
}
