//go:build cgo && linux

package cuda

import (
	"errors"
	"fmt"
	"slices"

	"github.com/assay/assay/internal/device"
	"github.com/assay/assay/lora/cuda/internal/nvidia"
)

// fusedWidths are those to which the kernels of fused.cu pad a head.
var fusedWidths = []int{64, 128, 256}

// These mirror the kernels' constants.
const (
	fusedThreads = 128
	keptRows     = 64  // that a block holds in shared memory
	queryRows    = 32  // that stream past the keys, going backward
	maxColumns   = 128 // of dK and dV in one block
)

func keyRows(width int) int {
	if width > 128 {
		return 32
	}
	return 64
}

// fusedWidth returns the width of the fused kernels that can run the jobs, or 0 if none can.
func (d *gpu) fusedWidth(a device.Attention, jobs []job) int {
	i := slices.IndexFunc(d.fused, func(width int) bool { return width >= a.HeadDim })
	if i < 0 || a.HeadDim%8 != 0 {
		return 0
	}
	for _, j := range jobs {
		for i := range j {
			for _, f := range []field{fieldQ, fieldOut, fieldDQ, fieldDOut, fieldK, fieldV} {
				if m := j[i].of[f]; m.rows > 0 && (m.bf16 == 0 || m.address%16 != 0 || m.stride%8 != 0) {
					return 0
				}
			}
		}
	}
	return d.fused[i]
}

// launchFused gives each of so many matrices a block for every keptRows of its rows.
func (d *gpu) launchFused(kernel string, width, matrices, rows, sharedRows int, args ...any) {
	grid := nvidia.Grid{
		Blocks:      [2]int{matrices, ceilDiv(rows, keptRows)},
		Threads:     [2]int{fusedThreads, 1},
		SharedBytes: sharedRows * (2*width + 16),
	}
	d.launch(fmt.Sprintf("%s_%d", kernel, width), grid, args...)
}

func (d *gpu) fusedForward(a device.Attention, jobs []job, width int) {
	rows := largest(jobs, job.queries) * a.Heads / a.KVHeads
	d.launchFused("attend", width, len(jobs)*a.KVHeads, rows, keptRows+2*keyRows(width), d.stageJobs(jobs), settings(a))
}

// fusedBackward finds each job's share of dK and dV, and then adds those in order.
func (b batch) fusedBackward(width int) {
	spans := b.stageJobs(b.jobs)
	a := settings(b.Attention)
	means := b.out(b.temporary(scoresSlot, len(b.jobs)*b.queries, b.Heads, device.Float32))
	dK, dV := b.keyShaped(dKSlot, device.Float32), b.keyShaped(dVSlot, device.Float32)
	b.launchFused("attend_dq", width, b.matrices(), b.queries*b.group(), 2*keptRows+2*keyRows(width),
		means, int32(b.queries), spans, a)
	b.launchFused("attend_dkv", width, b.matrices()*ceilDiv(width, maxColumns), b.keys, 2*keptRows+2*queryRows,
		dK.matrix, dV.matrix, int32(b.keys), means, int32(b.queries), spans, a)
	b.unpack(dK, spans, fieldDK)
	b.unpack(dV, spans, fieldDV)
}

// checkFused turns on the fused kernels of each width whose results are the tiled path's.
// A kernel that faults leaves the card unusable, and only that is an error.
func (d *gpu) checkFused() error {
	var agreed []int
	for _, width := range fusedWidths {
		run := func(t *trial) {
			t.attention(device.Attention{Heads: 2, KVHeads: 1, HeadDim: width, Scale: 0.1, Causal: true, Window: 72, SoftCap: 9}, 70, 9, 1)
		}
		d.fused = []int{width} // first, or a kernel that did nothing would find the right values in the temporaries
		got, failure := results(d, device.BFloat16, run)
		d.fused = nil
		want, err := results(d, device.BFloat16, run)
		if err != nil {
			return fmt.Errorf("checking fused attention (%s=tiled does without it): %w", attentionVariable, errors.Join(failure, err))
		}
		if failure == nil && largestGap(want, got) <= bf16Tolerance {
			agreed = append(agreed, width)
		}
	}
	d.fused = agreed
	return nil
}
