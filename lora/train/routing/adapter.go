package routing

import (
	"slices"

	"github.com/assay/assay/lora"
)

// deployAll makes one deployed block of an adapter's two, beside an empty quarantine block, as an adapter
// from PEFT has, if its own has learned anything. Otherwise ablation would undo half of where the run starts.
func deployAll(adapter *lora.Adapter) {
	if !slices.ContainsFunc(adapter.Layers, func(f lora.Factors) bool { return !slices.Equal(f.A[f.Rank*f.In:], f.A0[f.Rank*f.In:]) }) {
		return
	}
	adapter.Info.Rank *= 2
	for i := range adapter.Layers {
		f := &adapter.Layers[i]
		// double puts each expert's two shares side by side, in each run of Rank rows of A or columns of B.
		double := func(values []float32, size int) (doubled []float32) {
			block, share := f.Rank*size, f.Rank*size/max(f.Experts, 1)
			for both := range slices.Chunk(values, 2*block) {
				for at := 0; at < block; at += share {
					doubled = append(append(doubled, both[at:][:share]...), both[block+at:][:share]...)
				}
				doubled = append(doubled, make([]float32, 2*block)...)
			}
			return doubled
		}
		f.A, f.A0, f.B, f.B0 = double(f.A, f.In), double(f.A0, f.In), double(f.B, 1), double(f.B0, 1)
		f.Rank *= 2
	}
}

// addQuarantine draws starting values for a quarantine block that is all zero, as that
// of an adapter from PEFT is, since it would get no gradient. No output changes.
func addQuarantine(adapter *lora.Adapter, seed int64) error {
	nonzero := func(x float32) bool { return x != 0 }
	for i, f := range adapter.Layers {
		half := f.Rank * f.In
		if slices.ContainsFunc(f.A[half:], nonzero) || slices.ContainsFunc(f.A0[half:], nonzero) {
			continue
		}
		drawn, err := lora.New([]lora.Layer{f.Layer}, lora.Options{Rank: f.Rank, Seed: seed<<16 + int64(i)})
		if err != nil {
			return err
		}
		fresh := drawn.Layers[0]
		copy(f.A[half:], fresh.A[half:])
		copy(f.A0[half:], fresh.A[half:])
		for at := f.Rank; at < len(f.B); at += 2 * f.Rank {
			copy(f.B[at:][:f.Rank], fresh.B[at:])
			copy(f.B0[at:][:f.Rank], fresh.B[at:])
		}
	}
	return nil
}
