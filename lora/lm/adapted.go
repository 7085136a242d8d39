package lm

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"hash/maphash"
	"io"
	"os"
	"runtime/debug"
	"slices"
	"unsafe"

	"github.com/zeebo/blake3"

	"github.com/assay/assay/internal/device"
	"github.com/assay/assay/lora"
)

// Adapted is a model with an adapter on it. Each call sees the adapter as it
// is at that time, so it may be ablated or trained between calls.
type Adapted struct {
	model   *Model
	adapter *lora.Adapter
	merge   bool
}

// With puts an adapter, or with nil none, on the model, with both of its
// blocks in use. If it does not fit, the calls report a [lora.ErrMismatch].
//
// In fp32 the adapter is merged into the weights as they are read, which makes
// it nearly free to run; bf16 would round it away. The model holds one copy of
// its weights, so it reads them again when a merged adapter changes. For one
// that changes often, use [Model.Trainable].
func (m *Model) With(adapter *lora.Adapter) *Adapted {
	return &Adapted{model: m, adapter: adapter, merge: adapter != nil && m.dtype == device.Float32}
}

// A binding identifies the adapter that a network holds.
type binding struct {
	seed     maphash.Seed
	checksum uint64
	merged   bool
}

// use runs work on sequences of up to so many tokens, once the network holds
// the adapter as it is now.
func (a *Adapted) use(ctx context.Context, tokens int, work func(*network) error) error {
	m := a.model
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closed {
		return errors.New("the model is closed")
	}
	room, err := a.room(tokens)
	if err != nil {
		return err
	}
	if err := a.bind(ctx); err != nil {
		return err
	}
	m.network.limits.Bytes = room
	m.network.kept.Release(device.Mark{})
	m.network.scratch.Release(device.Mark{})
	err = work(m.network)
	if failure := m.device.Sync(); failure != nil {
		m.unload() // its buffers may be broken
		return cmp.Or(err, failure)
	}
	return err
}

func (a *Adapted) bind(ctx context.Context) (err error) {
	m, factors := a.model, map[string]*lora.Factors{}
	if a.adapter != nil {
		if err := a.adapter.Check(m.Layers()); err != nil {
			return err
		}
		for i, f := range a.adapter.Layers {
			factors[f.Name] = &a.adapter.Layers[i]
		}
	}
	want := binding{seed: cmp.Or(m.holds.seed, maphash.MakeSeed()), merged: a.merge}
	var sum maphash.Hash
	sum.SetSeed(want.seed)
	a.writeTo(&sum)
	if want.checksum = sum.Sum64(); m.network != nil && want == m.holds {
		return nil
	}

	if m.holds.merged || want.merged {
		m.unload()
	}
	if m.network == nil {
		var merge map[string]*lora.Factors
		if a.merge {
			merge = factors
		}
		if m.network, err = m.upload(ctx, merge); err != nil {
			return err
		}
		// Each weight passed through the heap, which would hold on to that room.
		if a.footprint(0).weights > 100<<20 {
			defer debug.FreeOSMemory()
		}
	}
	m.network.attach(factors, a.merge)
	m.holds = want
	return nil
}

func (m *Model) unload() {
	if m.network != nil {
		m.network.free()
		m.network = nil
	}
}

// writeTo feeds the adapter's names and values to a hash.
func (a *Adapted) writeTo(hash io.Writer) {
	if a.adapter == nil {
		return
	}
	for _, f := range a.adapter.Layers {
		fmt.Fprintf(hash, "%q %d\n", f.Name, f.Rank)
		for _, values := range [][]float32{f.A, f.B, f.A0, f.B0} {
			_, _ = hash.Write(unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), 4*len(values))) // a hash never fails
		}
	}
}

// Fingerprint identifies what features depend on, apart from their text: the
// contents of the model's files, the adapter's values and the precision. The
// first call reads all the files, unless they could never be run: that is an [ErrTooLarge].
func (a *Adapted) Fingerprint() (string, error) {
	if _, err := a.room(0); err != nil {
		return "", err
	}
	files, err := a.model.digest()
	if err != nil {
		return "", err
	}
	hash := blake3.New()
	fmt.Fprintf(hash, "%x %s\n", files, a.model.precision())
	a.writeTo(hash)
	return hex.EncodeToString(hash.Sum(nil)), nil
}

func digestFiles(paths []string) ([]byte, error) {
	hash := blake3.New()
	for _, path := range paths {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		_, err = io.Copy(hash, file)
		if err := errors.Join(err, file.Close()); err != nil {
			return nil, err
		}
	}
	return hash.Sum(nil), nil
}

// Logits returns, for each position, the scores of every token to come next.
func (a *Adapted) Logits(ctx context.Context, tokens []int) ([][]float32, error) {
	if err := a.model.checkTokens(tokens); err != nil {
		return nil, err
	}
	vocabulary := a.model.config.vocabulary
	all := make([]float32, len(tokens)*vocabulary)
	err := a.use(ctx, len(tokens), func(n *network) error {
		p, err := n.forward(ctx, []*sequence{{tokens: tokens}}, retainNothing, 0)
		if err != nil {
			return err
		}
		return n.logits(all, p.output)
	})
	if err != nil {
		return nil, err
	}
	return slices.Collect(slices.Chunk(all, vocabulary)), nil
}
