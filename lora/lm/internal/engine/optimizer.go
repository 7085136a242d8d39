package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/assay/assay/internal/device"
	"github.com/assay/assay/lora"
	"github.com/assay/assay/lora/internal/adamw"
)

// A resident is an adapter and its optimiser's state in the device's memory. A GPU keeps
// one between steps, so that only the new factors cross to the host.
type resident struct {
	state    *adamw.State
	checksum uint64             // of the adapter that the values are
	all      []device.Parameter // in the state's order
	layers   map[string]int     // where each one's A is among them
	memory   buffers
}

// Step takes a step of AdamW, and changes the adapter in place.
func (n *Network) Step(ctx context.Context, setup Setup, sequences []Sequence, slope LossGradient, step adamw.Step) error {
	if !step.State.Fits(setup.Adapter) {
		return errors.New("the adapter's layers have changed since the trainer was made")
	}
	sums, err := n.sumGradients(ctx, setup, sequences, slope)
	if err != nil {
		return err
	}
	norms, err := n.blockNorms(setup.Adapter, sums)
	if err != nil {
		return err
	}
	settings, err := step.Plan(norms)
	if err != nil {
		return err
	}
	if err := n.makeResident(setup.Adapter, step.State); err != nil {
		return err
	}
	r := n.resident
	for i, f := range setup.Adapter.Layers {
		r.all[2*i].Gradient, r.all[2*i+1].Gradient = sums[f.Name].a, sums[f.Name].b
	}
	n.d.AdamW(settings, r.all)
	for i, f := range setup.Adapter.Layers {
		if err := cmp.Or(n.d.Download(f.A, r.all[2*i].Value), n.d.Download(f.B, r.all[2*i+1].Value)); err != nil {
			return err
		}
	}
	if n.options.OnHost { // where it worked in the host's own slices
		n.DownloadState(r.state)
	} else {
		r.checksum = n.checksum(setup)
	}
	return nil
}

// blockNorms returns the length of each block's gradient.
func (n *Network) blockNorms(adapter *lora.Adapter, sums gradientHook) (norms [2]float64, err error) {
	width := 0
	for _, f := range adapter.Layers {
		width = max(width, f.In, f.Rank)
	}
	squares := n.kept.Zeros(len(norms), width)
	for block := range norms {
		for _, f := range adapter.Layers {
			for _, g := range []device.Matrix{sums[f.Name].a.Slice(block*f.Rank, f.Rank), sums[f.Name].b.Columns(block*f.Rank, f.Rank)} {
				n.d.SumRows(squares.Slice(block, 1).Columns(0, g.Cols), g, g)
			}
		}
	}
	values := make([]float32, len(norms)*width)
	err = n.d.Download(values, squares)
	for i, v := range values {
		norms[i/width] += float64(v)
	}
	return [2]float64{math.Sqrt(norms[0]), math.Sqrt(norms[1])}, err
}

// makeResident puts the bound adapter and its state on the device, unless they are there.
func (n *Network) makeResident(adapter *lora.Adapter, state *adamw.State) error {
	if r := n.resident; r != nil && r.state == state && r.checksum == n.bound.checksum {
		return nil
	}
	if n.downloadResident(); state.Lost != nil {
		return state.Lost
	}
	r := &resident{state: state, checksum: n.bound.checksum, layers: map[string]int{}}
	add := func(cols int, value, start []float32) {
		borrow := func(values []float32) device.Matrix {
			m := n.d.Borrow(values, cols)
			r.memory = append(r.memory, m.Buffer)
			return m
		}
		i := len(r.all)
		r.all = append(r.all, device.Parameter{Value: borrow(value), Start: borrow(start), Mean: borrow(state.Mean[i]), Square: borrow(state.Square[i])})
	}
	for _, f := range adapter.Layers {
		r.layers[f.Name] = len(r.all)
		add(f.In, f.A, f.A0)
		add(2*f.Rank, f.B, f.B0)
	}
	if err := n.d.Sync(); err != nil {
		r.memory.free(n.d)
		return err
	}
	n.resident = r
	return nil
}

// OnHost reports whether the device's memory is the host's, so that there is never anything to download.
func (n *Network) OnHost() bool { return n.options.OnHost }

// DownloadState brings an optimiser's state back to the host, if the device has it.
func (n *Network) DownloadState(state *adamw.State) {
	if n.resident != nil && n.resident.state == state {
		n.downloadResident()
	}
}

func (n *Network) downloadResident() {
	r := n.resident
	if r == nil {
		return
	}
	for i, p := range r.all {
		if err := cmp.Or(n.d.Download(r.state.Mean[i], p.Mean), n.d.Download(r.state.Square[i], p.Square)); err != nil {
			r.state.Lost = fmt.Errorf("the optimiser's state was lost with the device: %w", err)
			_ = n.d.Sync() // which clears that same failure
			break
		}
	}
	r.memory.free(n.d)
	n.resident = nil
}

// onDevice returns a bound layer's A and B with their starting values: the resident's, or copies in scratch memory.
func (n *Network) onDevice(f *lora.Factors) (a, b device.Parameter) {
	if r := n.resident; r != nil && r.checksum == n.bound.checksum {
		return r.all[r.layers[f.Name]], r.all[r.layers[f.Name]+1]
	}
	a = device.Parameter{Value: n.stage(f.A, f.In), Start: n.stage(f.A0, f.In)}
	return a, device.Parameter{Value: n.stage(f.B, 2*f.Rank), Start: n.stage(f.B0, 2*f.Rank)}
}
