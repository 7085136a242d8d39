package cpu

// A pool holds a device's large buffers, where the system allows, outside Go's
// heap. The collector lets garbage grow to the size of what is live, so on the
// heap, gigabytes of weights would cost twice as many of memory.
type pool map[*float32]func()

// take returns n zeros.
func (p pool) take(n int) []float32 {
	const large = 1 << 18
	if n >= large {
		if values, release := mapFloats(n); values != nil {
			p[&values[0]] = release
			return values
		}
	}
	return make([]float32, n)
}

// free empties values, so that a later use panics rather than faults.
func (p pool) free(values *[]float32) {
	if len(*values) >= 1 {
		if release := p[&(*values)[0]]; release != nil {
			delete(p, &(*values)[0])
			release()
		}
	}
	*values = nil
}

func (p pool) freeAll() {
	for _, release := range p {
		release()
	}
	clear(p)
}
