package device_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/internal/cpu"
	"github.com/assay/assay/internal/device"
)

type counting struct {
	device.Memory
	allocated, freed int
}

func (c *counting) Alloc(n int, dtype device.DType) device.Buffer {
	c.allocated++
	return c.Memory.Alloc(n, dtype)
}

func (c *counting) Free(device.Buffer) { c.freed++ }

func newCounting(t *testing.T) *counting {
	t.Helper()
	d, err := cpu.New(1)
	require.NoError(t, err)
	return &counting{Memory: d}
}

func TestAnArenasMatricesNeverOverlap(t *testing.T) {
	memory, rng := newCounting(t), rand.New(rand.NewPCG(1, 1))
	arena := device.NewArena(memory)
	var live []device.Matrix
	var marks []device.Mark
	for range 100 {
		if n := rng.IntN(len(live) + 1); rng.IntN(5) == 0 && n < len(live) {
			arena.Release(marks[n])
			live, marks = live[:n], marks[:n]
		}
		marks = append(marks, arena.Mark())
		m := arena.Matrix(1+rng.IntN(1<<rng.IntN(10)), []int{3, 100, 256}[rng.IntN(3)])
		memory.Upload(m, slices.Repeat([]float32{float32(len(live))}, m.Rows*m.Cols))
		live = append(live, m)
		for i, m := range live {
			got := make([]float32, m.Rows*m.Cols)
			require.NoError(t, memory.Download(got, m))
			require.False(t, slices.ContainsFunc(got, func(v float32) bool { return v != float32(i) }))
		}
	}
	arena.Free()
	assert.Equal(t, memory.allocated, memory.freed)
}

func TestAShorterPassAllocatesNothing(t *testing.T) {
	memory := newCounting(t)
	arena := device.NewArena(memory)
	pass := func(tokens int) {
		defer arena.Release(arena.Mark())
		for range 30 {
			arena.Matrix(tokens, 100)
		}
	}
	pass(500)
	before := memory.allocated
	pass(499)
	pass(20)
	assert.Equal(t, before, memory.allocated)
}

// Each chunk ends in a gap, so many small ones would waste much of the memory.
func TestAPassOfManyMatricesTakesFewChunks(t *testing.T) {
	memory := newCounting(t)
	arena := device.NewArena(memory)
	for range 200 {
		arena.Matrix(100, 100)
	}
	assert.LessOrEqual(t, memory.allocated, 5)
}
