package main

import (
	"math"

	"github.com/mmcloughlin/avo/reg"
)

// This file is a small language for vector loops over slices of float32.

// A vector names a value. Its machine finds it a register.
type vector = reg.VecVirtual

// A machine writes the language in its own instructions.
type machine interface {
	// begin starts a routine.
	begin(name, signature string)
	scalar(param string) vector
	bits(b uint32) vector
	// each runs body over the length of the first of the named slice parameters, and returns.
	each(body func(iteration), slices ...string)

	apply(op operation, x, y vector) vector
	// fma returns x·y + z, and overwrites z.
	fma(x, y, z vector) vector
	// affine returns x·a + b, and overwrites x.
	affine(x, a, b vector) vector
	// shiftLeft shifts the bits, and overwrites x.
	shiftLeft(x vector, n int) vector
	// mulUnlessBelow returns v·w, but 0 where x < floor, and overwrites floor and v.
	mulUnlessBelow(x, floor, v, w vector) vector
}

// An iteration of a loop reads and writes its part of the slices.
type iteration interface {
	load(slice string) vector
	store(slice string, v vector)
}

type operation int

const (
	opAdd operation = iota
	opSub
	opMul
	opDiv
	opMin // NaN in the second operand is the result
	opMax // likewise
	opAnd
	opXor
)

// on is the machine of the routine being written.
var on machine = x86{}

func add(x, y vector) vector       { return on.apply(opAdd, x, y) }
func sub(x, y vector) vector       { return on.apply(opSub, x, y) }
func mul(x, y vector) vector       { return on.apply(opMul, x, y) }
func div(x, y vector) vector       { return on.apply(opDiv, x, y) }
func least(x, y vector) vector     { return on.apply(opMin, x, y) }
func most(x, y vector) vector      { return on.apply(opMax, x, y) }
func fma(x, y, z vector) vector    { return on.fma(x, y, z) }
func affine(x, a, b vector) vector { return on.affine(x, a, b) }
func constant(x float64) vector    { return on.bits(math.Float32bits(float32(x))) }
func zero() vector                 { return constant(0) }

// polynomial evaluates the coefficients, highest power first.
func polynomial(x vector, coefficients ...float64) vector {
	p := constant(coefficients[0])
	for _, c := range coefficients[1:] {
		p = affine(p, x, constant(c))
	}
	return p
}
