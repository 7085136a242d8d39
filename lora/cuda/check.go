//go:build cgo && linux

package cuda

import (
	"fmt"
	"math/rand/v2"

	"github.com/assay/assay/internal/cpu"
	"github.com/assay/assay/internal/device"
	"github.com/assay/assay/internal/vec"
)

// check runs each kind of operation on d, in each of its precisions, and in float32 on the CPU.
func check(d device.Device) error {
	host, err := cpu.New(1)
	if err != nil {
		return err
	}
	for _, dtype := range d.Precisions() {
		for _, op := range operations {
			precision, tolerance := "fp32", 5e-5 // TF32's error is ten times that
			if dtype == device.BFloat16 {
				if !op.weighted {
					continue
				}
				precision, tolerance = "bf16", 2e-2
			}
			got, err := results(d, dtype, op.run)
			if err != nil {
				return fmt.Errorf("checking %s in %s: %w", op.name, precision, err)
			}
			want, err := results(host, device.Float32, op.run)
			if err != nil {
				return err
			}
			for i := range want {
				if gap := vec.RelativeError(want[i], got[i]); !(gap <= tolerance) {
					return fmt.Errorf("%s in %s differs from the CPU's by %.2g, where %.2g is allowed", op.name, precision, gap, tolerance)
				}
			}
		}
	}
	return nil
}

// A trial gives an operation the same inputs on any device.
type trial struct {
	device.Device
	dtype    device.DType
	rng      *rand.Rand
	arena    *device.Arena
	weights  []device.Weight
	matrices []device.Matrix
}

// results returns what is in each of an operation's matrices after it.
func results(d device.Device, dtype device.DType, run func(*trial)) (all [][]float32, err error) {
	t := &trial{Device: d, dtype: dtype, rng: rand.New(rand.NewPCG(1, 2)), arena: device.NewArena(d)}
	run(t)
	for _, m := range t.matrices {
		values := make([]float32, m.Rows*m.Cols)
		if d.Download(values, m) != nil {
			break // Sync returns it
		}
		all = append(all, values)
	}
	for _, w := range t.weights {
		d.Free(w)
	}
	t.arena.Free()
	return all, d.Sync()
}

func (t *trial) matrix(rows, cols int) device.Matrix {
	values := make([]float32, rows*cols)
	for i := range values {
		values[i] = float32(t.rng.NormFloat64())
	}
	m := t.arena.Matrix(rows, cols)
	t.Upload(m, values)
	t.matrices = append(t.matrices, m)
	return m
}

func (t *trial) weight(out, in int) device.Weight {
	w := t.NewWeight(out, in, t.dtype)
	t.SetWeight(w, 0, t.matrix(out, in))
	t.weights = append(t.weights, w)
	return w
}

func (t *trial) span(a device.Attention, n int) device.Span {
	wide, narrow := a.Heads*a.HeadDim, a.KVHeads*a.HeadDim
	return device.Span{Q: t.matrix(n, wide), K: t.matrix(n, narrow), V: t.matrix(n, narrow), Out: t.matrix(n, wide), LogSumExp: t.matrix(n, a.Heads)}
}

// operations reach every kernel, with teams of one warp and of several.
var operations = []struct {
	name     string
	weighted bool // whether it depends on the precision
	run      func(t *trial)
}{
	{"copying", false, func(t *trial) {
		t.Copy(t.matrix(5, 256), t.matrix(5, 256), device.Add)
		t.Zero(t.matrix(5, 40).Columns(3, 9))
		t.ScaleRows(t.matrix(3, 40), []float32{2, -1, 0.5})
	}},
	{"the embedding", true, func(t *trial) { t.Embed(t.matrix(3, 40), t.weight(9, 40), []int{8, 0, 3}, device.Set) }},
	{"a matrix product", true, func(t *trial) {
		w := t.weight(80, 64)
		t.Linear(t.matrix(48, 80), t.matrix(48, 64), w, t.matrix(1, 80), device.Set)
		t.LinearBackward(t.matrix(48, 64), t.matrix(48, 80), w, device.Add)
	}},
	{"a sum over tokens", false, func(t *trial) {
		t.SumRows(t.matrix(1, 40), t.matrix(70, 40), t.matrix(70, 40))
		t.SumOuter(t.matrix(8, 40), t.matrix(70, 8), t.matrix(70, 40))
	}},
	{"the norm", false, func(t *trial) {
		for _, n := range []device.Norm{
			{Weight: t.matrix(1, 100), Epsilon: 1e-5},
			{Weight: t.matrix(1, 600), Bias: t.matrix(1, 600), Epsilon: 1e-5, Center: true},
		} {
			t.Norm(t.matrix(3, 600), t.matrix(3, 600), n)
			t.NormBackward(t.matrix(3, 600), t.matrix(3, 600), t.matrix(3, 600), n, device.Add)
		}
	}},
	{"RoPE", false, func(t *trial) {
		t.Rotate(t.matrix(5, 48), t.matrix(5, 16))
		t.RotateBackward(t.matrix(5, 48), t.matrix(5, 16))
	}},
	{"the activation", false, func(t *trial) {
		for f, cols := range []int{device.SwiGLU: 80, device.GELU: 40, device.GELUTanh: 40} {
			t.Activate(t.matrix(5, 40), t.matrix(5, cols), device.Activation(f))
			t.ActivateBackward(t.matrix(5, cols), t.matrix(5, 40), t.matrix(5, cols), device.Activation(f))
		}
	}},
	{"cross-entropy", true, func(t *trial) {
		t.CrossEntropy(t.matrix(4, 1), t.matrix(4, 8), t.matrix(4, 8), t.weight(1100, 8), []int{0, 1099, 7, 7})
	}},
	{"attention", true, func(t *trial) {
		a := device.Attention{Heads: 4, KVHeads: 2, HeadDim: 16, Scale: 0.25, Causal: true, Precision: t.dtype}
		prefix, dPrefix := t.span(a, 19), t.span(a, 19)
		t.Attention(a, []device.Sequence{{Own: prefix}})
		sequences := []device.Sequence{{Prefix: prefix, Own: t.span(a, 9)}, {Prefix: prefix, Own: t.span(a, 3)}}
		t.Attention(a, sequences)
		t.AttentionBackward(a, sequences, []device.Sequence{
			{Prefix: dPrefix, Own: t.span(a, 9)},
			{Prefix: device.Span{K: dPrefix.K, V: dPrefix.V}, Own: t.span(a, 3)},
		})
	}},
}
