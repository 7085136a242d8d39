package cpu

import (
	"math"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/internal/device"
	"github.com/assay/assay/internal/device/devicetest"
	"github.com/assay/assay/internal/randn"
)

func TestEveryKernelConforms(t *testing.T) {
	for _, k := range available() {
		t.Run(k.name, func(t *testing.T) { devicetest.Run(t, newDevice(k, 3), 3e-6) })
	}
}

func TestAttentionConformsAcrossBlocksOfKeys(t *testing.T) {
	devicetest.RunLongAttention(t, newDevice(available()[0], 3), 3e-6)
}

// The Go code around the kernels must suit AVX-512's panels on any processor.
func TestWidePanelsConform(t *testing.T) {
	wide := *portable()
	wide.width = 64
	wide.tile = func(t *tile) {
		for i := range t.rows {
			for j := range t.panels * 64 {
				c, b := &t.c[i*t.cRow+j], t.b[j/64*t.bPanel+j%64:]
				var sum float32
				for k := range t.depth {
					sum += t.a[i*t.aRow+k*t.aCol] * b[k*64]
				}
				if t.mode != overwrite {
					sum += *c
				}
				*c = sum
			}
		}
	}
	devicetest.Run(t, onlyIn{newDevice(&wide, 2), device.Float32}, 3e-6)
}

func TestExpIsAccurateDownToItsFloor(t *testing.T) {
	for _, k := range available() {
		var x []float32
		for v := float32(-60); v < 20; v += 0.0137 {
			x = append(x, v)
		}
		y := append([]float32(nil), x...)
		k.exp(y, 1, 0)
		for i, v := range x {
			if v < expFloor {
				require.Zero(t, y[i], "%s: exp(%v)", k.name, v)
			} else {
				require.InEpsilon(t, math.Exp(float64(v)), y[i], 3e-7, "%s: exp(%v)", k.name, v)
			}
		}
	}
}

func TestProductsHaveTheSameBitsOnAnyNumberOfThreads(t *testing.T) {
	const tokens, in, out = 301, 700, 333
	values := randn.New(1).Normal(out * in)
	product := func(k *kernels, threads int) []float32 {
		d, result := newDevice(k, threads), make([]float32, tokens*in)
		w := device.UploadWeight(d, out, in, values, device.Float32)
		x, y := device.NewMatrix(d, tokens, in, values), device.NewMatrix(d, tokens, out, nil)
		d.Linear(y, x, w, device.Matrix{}, device.Set)
		d.LinearBackward(x, y, w, device.Add)
		require.NoError(t, d.Download(result, x))
		return result
	}
	want := product(available()[0], 1)
	for _, threads := range []int{2, 3, 16} {
		assert.True(t, slices.Equal(want, product(available()[0], threads)), "%d threads", threads)
	}
	for _, k := range accelerated() {
		assert.True(t, slices.Equal(want, product(k, 2)), k.name)
	}
}

func TestAttentionHasTheSameBitsOnAnyNumberOfThreads(t *testing.T) {
	const tokens = 700
	values := randn.New(1).Normal(tokens * 80)
	results := func(a device.Attention, threads int) []float32 {
		d := newDevice(available()[0], threads)
		matrix := func(seed, heads int) device.Matrix {
			return device.NewMatrix(d, tokens, heads*a.HeadDim, values[seed:])
		}
		span := func(seed int) device.Span {
			return device.Span{Q: matrix(seed, a.Heads), K: matrix(seed+1, a.KVHeads), V: matrix(seed+2, a.KVHeads), Out: matrix(seed+3, a.Heads)}
		}
		s, grad := span(0), span(4)
		s.LogSumExp = device.NewMatrix(d, tokens, a.Heads, nil)
		d.Attention(a, []device.Sequence{{Own: s}})
		d.AttentionBackward(a, []device.Sequence{{Own: s}}, []device.Sequence{{Own: grad}})
		return slices.Concat(open(s.Out).data, open(grad.Q).data, open(grad.K).data, open(grad.V).data)
	}
	for _, a := range []device.Attention{
		{Heads: 3, KVHeads: 1, HeadDim: 20, Scale: 0.2, Causal: true},
		{Heads: 4, KVHeads: 2, HeadDim: 8, Scale: 0.2, Causal: true, Window: 99},
		{Heads: 3, KVHeads: 3, HeadDim: 16, Scale: 0.2},
	} {
		want := results(a, 1)
		for _, threads := range []int{2, 3, 16} {
			assert.True(t, slices.Equal(want, results(a, threads)), "%+v on %d threads", a, threads)
		}
	}
}

func TestOneQueryHasTheBitsThatItHasAmongMany(t *testing.T) {
	const keys = 700
	d, values := newDevice(available()[0], 2), randn.New(1).Normal(keys*200)
	matrix := func(seed, cols int) device.Matrix { return device.NewMatrix(d, keys, cols, values[seed:]) }
	for _, window := range []int{0, 99} {
		a := device.Attention{Heads: 4, KVHeads: 2, HeadDim: 20, Scale: 0.2, Causal: true, Window: window}
		all := device.Span{Q: matrix(1, 80), K: matrix(2, 40), V: matrix(3, 40), Out: matrix(0, 80), LogSumExp: matrix(0, 4)}
		one := device.Sequence{
			Prefix: device.Span{K: all.K.Slice(0, 77), V: all.V.Slice(0, 77)},
			Own: device.Span{
				Q: all.Q.Slice(keys-1, 1), K: all.K.Slice(77, keys-77), V: all.V.Slice(77, keys-77),
				Out: matrix(0, 80).Slice(0, 1), LogSumExp: matrix(0, 4).Slice(0, 1),
			},
		}
		d.Attention(a, []device.Sequence{{Own: all}})
		d.Attention(a, []device.Sequence{one})
		assert.Equal(t, open(all.Out).row(keys-1), open(one.Own.Out).row(0))
		assert.Equal(t, open(all.LogSumExp).row(keys-1), open(one.Own.LogSumExp).row(0))
	}
}

func TestAnIdleDeviceHasNoGoroutines(t *testing.T) {
	d := newDevice(portable(), 4)
	var ran atomic.Int64
	for range 100 {
		d.parallel(9, 4*minParallel, func(*worker, int) { ran.Add(1) })
	}
	assert.EqualValues(t, 900, ran.Load())
	assert.Eventually(t, func() bool {
		return !slices.ContainsFunc(d.workers, func(w *worker) bool { return w.awake.Load() })
	}, time.Minute, time.Millisecond)
}

func TestTheEnvironmentChoosesTheKernel(t *testing.T) {
	t.Setenv("ASSAY_KERNEL", "go")
	d, err := New(1)
	require.NoError(t, err)
	assert.Equal(t, "cpu (go, 1 thread)", d.String())

	t.Setenv("ASSAY_KERNEL", "mmx")
	_, err = New(1)
	require.ErrorContains(t, err, `ASSAY_KERNEL is "mmx"`)
}

func TestNegativeThreadsAreRefused(t *testing.T) {
	_, err := New(-1)
	require.ErrorContains(t, err, "-1 threads")
}

func TestVectorKernelsSumExponentialsAlike(t *testing.T) {
	values := randn.New(1).Normal(150)
	for n := 1; n <= len(values); n++ {
		var sums []float32
		for _, k := range accelerated() {
			sums = append(sums, k.exp(slices.Clone(values[:n]), 2, -5))
		}
		require.LessOrEqual(t, len(slices.Compact(sums)), 1, "%d values", n)
	}
}
