package cpu

import (
	"fmt"
	"testing"
	"time"

	"github.com/assay/assay/internal/device"
	"github.com/assay/assay/internal/randn"
)

// BenchmarkProducts runs a forward and a backward product of SmolLM2-135M's and
// Qwen3-0.6B's shapes on one thread. They take turns with the instruction limit:
// the kernel's multiply-add on registers alone.
func BenchmarkProducts(b *testing.B) {
	k := available()[0]
	if k.limit == nil {
		b.Skipf("the %s kernel has no loop for its limit", k.name)
	}
	const tokens = 768
	values := randn.New(1).Normal(6144 * 1024)
	for dtype, precision := range []string{device.Float32: "fp32", device.BFloat16: "bf16"} {
		limit := k.limit
		if precision == "bf16" && k.pairLimit != nil {
			limit = k.pairLimit
		}
		for _, shape := range [][2]int{{960, 576}, {3072, 576}, {576, 1536}, {6144, 1024}, {1024, 3072}} {
			out, in := shape[0], shape[1]
			b.Run(fmt.Sprintf("%s/%dx%d", precision, out, in), func(b *testing.B) {
				d := newDevice(k, 1)
				w, arena := device.UploadWeight(d, out, in, values[:out*in], device.DType(dtype)), device.NewArena(d)
				x, dx, y := arena.Matrix(tokens, in), arena.Zeros(tokens, in), arena.Zeros(tokens, out)
				d.Upload(x, values[:tokens*in])
				var products, alone time.Duration
				for b.Loop() {
					start := time.Now()
					d.Linear(y, x, w, device.Matrix{}, device.Set)
					d.LinearBackward(dx, y, w, device.Set)
					middle := time.Now()
					limit(2 * tokens * in * out)
					products, alone = products+middle.Sub(start), alone+time.Since(middle)
				}
				b.ReportMetric(float64(4*b.N*tokens*in*out)/float64(products), "GFLOP/s")
				b.ReportMetric(100*float64(alone)/float64(products), "%of-limit")
			})
		}
	}
}
