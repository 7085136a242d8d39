//go:build cgo && linux

package cuda

import (
	"cmp"
	"math"
	"math/bits"

	"github.com/assay/assay/internal/device"
	"github.com/assay/assay/lora/cuda/internal/nvidia"
)

// Logits implements [device.Device].
func (d *gpu) Logits(y, x device.Matrix, head device.Head) {
	d.Linear(y, x, head.Weight, device.Matrix{}, device.Set)
	if head.SoftCap != 0 || head.Temperatures != nil {
		d.launch("finish_logits", eachValue(y.Rows, y.Cols), d.out(y), head.SoftCap, stage(d, listSlot, head.Temperatures))
	}
}

// Sample implements [device.Device]. Only the tokens leave the card.
func (d *gpu) Sample(tokens []int, logits device.Matrix, s device.Sampling, uniforms []float64) error {
	var inverseTemperature float32
	if s.Temperature > 0 {
		inverseTemperature = float32(min(max(1/s.Temperature, 1e-30), math.MaxFloat32))
	}
	chosen := d.temporary(scoresSlot, logits.Rows, 1, device.Float32)
	d.launch("sample", eachRow(logits.Rows, logits.Cols), d.out(chosen), d.out(logits), stage(d, listSlot, convert[float32](uniforms)),
		inverseTemperature, int32(min(s.TopK, logits.Cols)), float32(cmp.Or(s.TopP, 1)), int32(bits.Len(uint(logits.Cols))))
	values := make([]float32, logits.Rows)
	err := d.Download(values, chosen)
	copy(tokens, convert[int](values))
	return err
}

// LogProbs implements [device.Device]. It takes the whole vocabulary for some tokens at a time.
func (d *gpu) LogProbs(logProbs, dx, x device.Matrix, head device.Head, targets []int) {
	table := d.in(head.Weight.(weight).Matrix)
	vocabulary := int(table.rows)
	stride := aligned(vocabulary)
	parts := ceilDiv(x.Rows, max(1, d.maxLogits/stride))
	for part := range parts {
		first, end := x.Rows*part/parts, x.Rows*(part+1)/parts
		rows := end - first
		logits := d.temporary(scoresSlot, rows, stride, device.Float32).Columns(0, vocabulary)
		d.Linear(logits, x.Slice(first, rows), head.Weight, device.Matrix{}, device.Set)

		var p, targetTerm matrix
		var terms device.Matrix
		if !dx.Empty() {
			p = d.out(d.temporary(weightsSlot, rows, stride, head.Weight.DType()).Columns(0, vocabulary))
			terms = d.temporary(dWeightsSlot, (1+ceilDiv(vocabulary, sumLength(table)))*rows, dx.Cols, device.Float32)
			targetTerm = d.out(terms.Slice(0, rows))
		}
		var temperatures list
		if head.Temperatures != nil {
			temperatures = stage(d, stagingSlot, head.Temperatures[first:end])
		}
		d.launch("cross_entropy", eachRow(rows, vocabulary), d.out(logProbs.Slice(first, rows)), p, targetTerm,
			d.in(logits), table, stage(d, listSlot, convert[int32](targets[first:end])), head.SoftCap, temperatures)
		if !dx.Empty() {
			d.multiplyInBlocks(d.out(terms.Slice(rows, rows)).operand(), p.operand(), table.operand(), sumLength(table))
			d.launch("sum_blocks", eachValue(rows, dx.Cols), d.out(dx.Slice(first, rows)), d.in(terms))
		}
	}
}

// sumLength is how many of a head's rows one product sums over. One float32 sum
// over a vocabulary drifts by 1e-4, and keeps few of the card's cores busy.
func sumLength(table matrix) int {
	if table.bf16 == 1 {
		return 32 << 10
	}
	return 4 << 10
}

// multiplyInBlocks computes a b as one product for each block of a's columns.
// The first goes to c, and each of the others under the one before.
func (d *gpu) multiplyInBlocks(c, a, b nvidia.Operand, block int) {
	blocks := a.Cols / block
	if rest := a.Cols % block; rest > 0 {
		d.multiply(c.Slice(blocks*c.Rows, c.Rows), a.Columns(blocks*block, rest), b.Slice(blocks*block, rest), 1, device.Set)
	}
	if blocks > 0 {
		a, b = a.Columns(0, block), b.Slice(0, block)
		a.Step, b.Step, c.Step = block, block*b.Stride, c.Rows*c.Stride
		d.multiply(c, a, b, blocks, device.Set)
	}
}
