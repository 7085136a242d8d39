package main

import . "github.com/mmcloughlin/avo/build"

// interleaved writes each instruction of a loop's body twice, for two vectors.
// An exponential is a long chain of dependent instructions, and the processor
// does not look far enough ahead to fill its waits from the next iterations.
type interleaved struct {
	x86
	second map[vector]vector // of each value that differs between the two
}

// other returns the second vector's version of v.
func (m interleaved) other(v vector) vector {
	if second, ok := m.second[v]; ok {
		return second
	}
	return v
}

// own is other for a value that is about to be overwritten.
func (m interleaved) own(v vector) vector {
	if m.other(v) == v {
		m.second[v] = target.virtual()
		VMOVAPS(v, m.second[v])
	}
	return m.second[v]
}

func (m interleaved) apply(op operation, x, y vector) vector {
	out := m.x86.apply(op, x, y)
	m.second[out] = m.x86.apply(op, m.other(x), m.other(y))
	return out
}

func (m interleaved) fma(x, y, z vector) vector {
	m.x86.fma(m.other(x), m.other(y), m.own(z))
	return m.x86.fma(x, y, z)
}

func (m interleaved) affine(x, a, b vector) vector {
	m.x86.affine(m.own(x), m.other(a), m.other(b))
	return m.x86.affine(x, a, b)
}

func (m interleaved) shiftLeft(x vector, n int) vector {
	m.x86.shiftLeft(m.own(x), n)
	return m.x86.shiftLeft(x, n)
}

func (m interleaved) unlessBelow(x, floor, v vector) vector {
	m.x86.unlessBelow(m.other(x), m.own(floor), m.own(v))
	return m.x86.unlessBelow(x, floor, v)
}
