package main

import . "github.com/mmcloughlin/avo/build"

// interleaved writes each instruction of a loop's body several times, for as many vectors.
// An exponential is a long chain of dependent instructions, and the processor
// does not look far enough ahead to fill its waits from the next iterations.
type interleaved struct {
	x86
	others []versions // for each vector after the first
}

// versions holds another vector's version of each value that differs from the first one's.
type versions map[vector]vector

func (m versions) of(v vector) vector {
	if version, ok := m[v]; ok {
		return version
	}
	return v
}

// own is of, for a value that is about to be overwritten.
func (m versions) own(v vector) vector {
	if m.of(v) == v {
		m[v] = target.virtual()
		VMOVAPS(v, m[v])
	}
	return m[v]
}

func (m interleaved) apply(op operation, x, y vector) vector {
	out := m.x86.apply(op, x, y)
	for _, other := range m.others {
		other[out] = m.x86.apply(op, other.of(x), other.of(y))
	}
	return out
}

func (m interleaved) fma(x, y, z vector) vector {
	for _, other := range m.others {
		m.x86.fma(other.of(x), other.of(y), other.own(z))
	}
	return m.x86.fma(x, y, z)
}

func (m interleaved) affine(x, a, b vector) vector {
	for _, other := range m.others {
		m.x86.affine(other.own(x), other.of(a), other.of(b))
	}
	return m.x86.affine(x, a, b)
}

func (m interleaved) shiftLeft(x vector, n int) vector {
	for _, other := range m.others {
		m.x86.shiftLeft(other.own(x), n)
	}
	return m.x86.shiftLeft(x, n)
}

func (m interleaved) mulUnlessBelow(x, floor, v, w vector) vector {
	for _, other := range m.others {
		m.x86.mulUnlessBelow(other.of(x), other.own(floor), other.own(v), other.of(w))
	}
	return m.x86.mulUnlessBelow(x, floor, v, w)
}
