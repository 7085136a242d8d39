//go:build cgo && linux

package cuda

import (
	"fmt"
	"math"
	"runtime"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/internal/cpu"
	"github.com/assay/assay/internal/device"
	"github.com/assay/assay/internal/device/devicetest"
	"github.com/assay/assay/internal/vec"
)

var nan = float32(math.NaN())

func TestTheDeviceConforms(t *testing.T) {
	onEachGPU(t, func(t *testing.T, d *gpu) { devicetest.Run(t, d, 3e-6) })
}

// Real models cut their logits, scores and transfers into pieces, where the suite's fit in one.
func TestTheDeviceConformsWithSmallTemporariesAndTiledAttention(t *testing.T) {
	onEachGPU(t, func(t *testing.T, d *gpu) {
		d.maxStaged, d.maxLogits, d.maxScores = 5000, 10000, 20000
		d.fused = nil
		devicetest.Run(t, d, 3e-6)
	})
}

// agreesWithCPU runs the same operations on both, in each of the GPU's precisions.
func agreesWithCPU(t *testing.T, d *gpu, run func(*trial)) {
	t.Helper()
	host, err := cpu.New(1)
	require.NoError(t, err)
	want, err := results(host, device.Float32, run)
	require.NoError(t, err)
	for _, dtype := range d.Precisions() {
		got, err := results(d, dtype, run)
		require.NoError(t, err)
		tolerance := map[device.DType]float64{device.Float32: 1e-5, device.BFloat16: 2e-2}[dtype]
		for i := range want {
			require.LessOrEqual(t, vec.RelativeError(want[i], got[i]), tolerance, "matrix %d, type %d", i, dtype)
		}
	}
}

func TestRowsAsWideAsARealModelsAgreeWithTheCPU(t *testing.T) {
	onEachGPU(t, func(t *testing.T, d *gpu) {
		agreesWithCPU(t, d, func(t *trial) {
			norm := device.Norm{Weight: t.floats(1, 2560), Epsilon: 1e-6}
			t.Norm(t.matrix(3, 2560), t.matrix(3, 2560), norm)
			t.NormBackward(t.matrix(3, 2560), t.matrix(3, 2560), t.matrix(3, 2560), norm, device.Add)
			t.RoPE(t.matrix(3, 5120), t.floats(3, 128), 128)
			t.ActivateBackward(t.matrix(2, 19456), t.matrix(2, 9728), t.matrix(2, 19456), device.SwiGLU)
			t.SumRows(t.floats(1, 70), t.matrix(1500, 70), t.matrix(1500, 70))
			t.LogProbs(t.floats(2, 1), t.matrix(2, 2), t.matrix(2, 2), device.Head{Weight: t.weight(151936, 2)}, []int{151935, 5})
		})
	})
}

func TestBatchedAttentionAgreesWithTheCPU(t *testing.T) {
	onEachGPU(t, func(t *testing.T, d *gpu) {
		for _, causal := range []bool{true, false} {
			agreesWithCPU(t, d, func(t *trial) {
				a := device.Attention{Heads: 2, KVHeads: 1, HeadDim: 8, Scale: 0.3, Causal: causal, Precision: t.dtype}
				prefix, dPrefix := t.span(a, 30), t.span(a, 30)
				var sequences, gradients []device.Sequence
				// More than a batch holds, and two that take several tiles.
				for _, n := range append([]int{520, 400}, slices.Repeat([]int{1, 9, 4}, 7)...) {
					s, g := device.Sequence{Own: t.span(a, n)}, device.Sequence{Own: t.span(a, n)}
					if n != 9 {
						s.Prefix, g.Prefix = prefix, device.Span{K: dPrefix.K, V: dPrefix.V}
					}
					sequences, gradients = append(sequences, s), append(gradients, g)
				}
				t.Attention(a, sequences)
				t.AttentionBackward(a, sequences, gradients)
			})
		}
	})
}

func TestOnlySequencesOfLikeSizeShareABatch(t *testing.T) {
	for _, c := range []struct{ lengths, want []int }{
		{[]int{80, 100, 90, 70}, []int{4}},
		{[]int{300, 1500, 290}, []int{1, 2}},
		{slices.Repeat([]int{20}, 40), []int{16, 16, 8}},
		{[]int{20000, 20000}, []int{1, 1}},
	} {
		var jobs []job
		for _, n := range c.lengths {
			jobs = append(jobs, job{{of: [fields]matrix{fieldQ: {rows: int32(n)}, fieldK: {rows: int32(n)}}}})
		}
		var got []int
		for _, b := range new(gpu).batches(device.Attention{}, jobs) {
			got = append(got, len(b.jobs))
		}
		assert.Equal(t, c.want, got, "%v", c.lengths)
	}
}

func TestNaNStaysInItsOwnSequence(t *testing.T) {
	onEachGPU(t, func(t *testing.T, d *gpu) {
		for _, dtype := range d.Precisions() {
			run := func(value float32) [][]float32 {
				all, err := results(d, dtype, func(t *trial) {
					a := device.Attention{Heads: 4, KVHeads: 2, HeadDim: 6, Scale: 0.4, Causal: true, Precision: dtype}
					long, dLong := t.span(a, 40), t.span(a, 40)
					for _, m := range t.matrices {
						t.Upload(m, slices.Repeat([]float32{value}, m.Rows*m.Cols))
					}
					t.matrices = nil
					// First beside it, and then in the temporaries that it has used.
					sequences, gradients := []device.Sequence{{Own: long}}, []device.Sequence{{Own: dLong}}
					for range 2 {
						sequences, gradients = append(sequences, device.Sequence{Own: t.span(a, 7)}), append(gradients, device.Sequence{Own: t.span(a, 7)})
						t.Attention(a, sequences)
						t.AttentionBackward(a, sequences, gradients)
						sequences, gradients = nil, nil
					}
				})
				require.NoError(t, err)
				return all
			}
			assert.Equal(t, run(1), run(nan))
		}
	})
}

func TestWeightsRoundToTheNearestEvenBF16(t *testing.T) {
	onEachGPU(t, func(t *testing.T, d *gpu) {
		var values, want []float32
		for from, to := range map[uint32]uint32{
			0x3f808000: 0x3f800000, 0x3f818000: 0x3f820000, 0x3f808001: 0x3f810000, 0xbf807fff: 0xbf800000,
			0x7f7fffff: 0x7f800000, 0xff800000: 0xff800000, 0x7fffffff: 0x7fff0000, 0x7f800001: 0x7fff0000,
		} {
			values, want = append(values, math.Float32frombits(from)), append(want, math.Float32frombits(to))
		}
		y := device.NewMatrix(d, 1, len(values), nil)
		d.Embed(y, device.UploadWeight(d, 1, len(values), values, device.BFloat16), []int{0}, device.Set)
		require.NoError(t, d.Download(values, y))
		assert.Equal(t, fmt.Sprint(want), fmt.Sprint(values))
	})
}

func TestAnyThreadMayUseTheDevice(t *testing.T) {
	onEachGPU(t, func(t *testing.T, d *gpu) {
		sum, one := device.NewMatrix(d, 1, 1, []float32{0}), device.NewMatrix(d, 1, 1, []float32{1})
		for range 20 {
			var wg sync.WaitGroup
			wg.Go(func() {
				runtime.LockOSThread() // the thread then ends with the goroutine
				d.Copy(sum, one, device.Add)
			})
			wg.Wait()
		}
		got := make([]float32, 1)
		require.NoError(t, d.Download(got, sum))
		assert.Equal(t, []float32{20}, got)
	})
}

func TestRunningOutOfMemoryGivesTheSizesAndLeavesTheDeviceUsable(t *testing.T) {
	onEachGPU(t, func(t *testing.T, d *gpu) {
		small := device.NewMatrix(d, 1, 2, []float32{1, 2})
		huge := device.NewMatrix(d, 1<<20, 1<<20, nil)
		d.Zero(huge)
		d.Zero(small)
		got := make([]float32, 2)
		require.ErrorContains(t, d.Download(got, small), "out of GPU memory")
		assert.Regexp(t, `4194304.0 MiB more are needed beside the [\d.]+ MiB held, but only [\d.]+ of the card's [\d.]+ MiB are free`, d.Sync())

		require.NoError(t, d.Download(got, small))
		assert.Equal(t, []float32{1, 2}, got, "what follows a failure does nothing")
		d.Zero(huge)
		require.ErrorContains(t, d.Sync(), "never allocated")
		d.Free(huge.Buffer)
		require.NoError(t, d.Sync())
	})
}

func TestAClosedDeviceAnswersWithAnError(t *testing.T) {
	onEachGPU(t, func(t *testing.T, d *gpu) {
		m := device.NewMatrix(d, 1, 1, []float32{1})
		require.NoError(t, d.Close())
		d.Zero(m)
		d.Free(m.Buffer)
		require.ErrorContains(t, d.Download(make([]float32, 1), m), "closed")
		require.ErrorContains(t, d.Sync(), "closed")
	})
}
