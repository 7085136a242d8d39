package engine

import (
	"context"
	"fmt"
	"hash/maphash"
	"io"
	"sync"
	"unsafe"

	"github.com/assay/assay/checkpoint"
	"github.com/assay/assay/internal/device"
	"github.com/assay/assay/lora"
)

// Options say where and how a [Network] runs.
type Options struct {
	Device device.Device
	OnHost bool // whether the device's memory is the host's
	Limits device.Limits
	DType  device.DType // of the weights
	Int8   bool         // whether the blocks' own are rounded to [device.Int8] instead
	Memory int64        // a cap on the device's and the process's bytes together; 0 means none

	// Tensors holds each of the architecture's parameters, but perhaps a tied head.
	Tensors map[string]checkpoint.Tensor
	// CheckFiles reports an error if they are no longer what they were.
	CheckFiles func() error
}

// A Network is an architecture on a device. It reads each block's weights when
// a call first needs them, and serves one call at a time.
type Network struct {
	*Architecture
	options Options
	d       device.Device
	dtype   device.DType
	actType device.DType // of what lies between two products

	embedding, positions, head device.Weight
	tables                     buffers // those three, and the final norm
	blocks                     []block

	seed     maphash.Seed
	bound    binding
	frozen   any       // of the last call's setup
	resident *resident // may be nil

	heapLimit int64 // the collector's own, if the network has set another

	kept    *device.Arena // what outlives a block
	scratch *device.Arena // what does not
	host    struct {
		values    []float32
		bytes     []byte
		attention attentionLists
	} // reused, to spare the collector
}

// A block is what a network holds of a [Block].
type block struct {
	contents
	weights, factors buffers
	parts            [][]part // adapted, in each of the linears
	attached         bool     // whether the factors are those of the network's binding

	input slot
}

// A binding identifies the adapter that a network holds.
type binding struct {
	checksum uint64
	merged   bool
}

// buffers are device memory that is freed together.
type buffers []device.Buffer

func (b *buffers) weight(n *Network, out, in int) device.Weight {
	w := n.d.NewWeight(out, in, n.dtype)
	*b = append(*b, w)
	return w
}

func (b *buffers) free(d device.Device) {
	for _, buffer := range *b {
		d.Free(buffer)
	}
	*b = nil
}

// New takes the architecture for its own. It does not use the device yet.
func New(a *Architecture, opts Options) *Network {
	d := opts.Device
	n := &Network{
		Architecture: a, options: opts, d: d, dtype: opts.DType, actType: d.Activations(opts.DType),
		seed: maphash.MakeSeed(), kept: device.NewArena(d), scratch: device.NewArena(d),
	}
	for _, b := range a.Blocks {
		c := b.contents()
		for _, l := range c.linears {
			l.sources = l.findSources(a.Quantisation, func(name string) checkpoint.Tensor { return opts.Tensors[name] })
			if opts.Int8 {
				l.roundToInt8()
			}
		}
		n.blocks = append(n.blocks, block{contents: c})
	}
	if n.capped() {
		n.limitHeap(0)
	}
	return n
}

// Free returns all memory to the device. The network can be used again.
func (n *Network) Free() {
	n.downloadResident()
	n.freeBlocks()
	n.freeTables()
	n.kept.Free()
	n.scratch.Free()
}

func (n *Network) freeTables() {
	n.tables.free(n.d)
	n.embedding, n.positions, n.head = nil, nil, nil
}

func (n *Network) freeBlocks() {
	for i := range n.blocks {
		n.blocks[i].free(n.d)
	}
}

func (b *block) free(d device.Device) {
	b.detach(d)
	b.weights.free(d)
}

// A Setup is what a call puts on the network.
type Setup struct {
	Adapter  *lora.Adapter // may be nil
	Merge    bool          // add its update to the weights, if their precision allows
	Steering []Steering

	// Frozen, if set, is a pointer that stands for an adapter whose values never change.
	Frozen any
}

func (n *Network) merges(s Setup) bool {
	return s.Merge && s.Adapter != nil && n.dtype == device.Float32
}

func (s Setup) factors() map[string]*lora.Factors {
	factors := map[string]*lora.Factors{}
	for i := 0; s.Adapter != nil && i < len(s.Adapter.Layers); i++ {
		factors[s.Adapter.Layers[i].Name] = &s.Adapter.Layers[i]
	}
	return factors
}

// Hash feeds the adapter's names and values to a hash, and then the steering.
func (s Setup) Hash(hash io.Writer) {
	for i := 0; s.Adapter != nil && i < len(s.Adapter.Layers); i++ {
		hashFactors(hash, &s.Adapter.Layers[i])
	}
	for _, steering := range s.Steering {
		if steering.Project {
			fmt.Fprint(hash, "project, not ")
		}
		fmt.Fprintf(hash, "steer %d\n", steering.Block)
		hashValues(hash, steering.Vector)
	}
}

func hashFactors(hash io.Writer, f *lora.Factors) {
	fmt.Fprintf(hash, "%q %d\n", f.Name, f.Rank)
	for _, values := range [][]float32{f.A, f.B, f.A0, f.B0} {
		hashValues(hash, values)
	}
}

func hashValues(hash io.Writer, values []float32) {
	_, _ = hash.Write(unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), 4*len(values))) // a hash never fails
}

// A job is one call's work.
type job struct {
	*Network
	extent
	hooks  []hook
	budget int64 // bytes for what passes save

	lasting       func(rows, cols int) device.Matrix // returns what a pass keeps from its first block to its last
	embeddingRows map[int]int                        // of each token, if the network holds only some

	lowest int          // the first block to go backward through
	summed bool         // whether the sequences' gradients are added up, as in training
	sums   gradientHook // into these
	tapped bool         // whether a hook reports every position
}

// An extent is how much of a network a call uses.
type extent struct {
	depth     int  // blocks
	logits    bool // and the head
	gradients bool
	optional  bool // whether the caller could read without them
	tokens    int  // in the longest sequence
	rows      int  // in a full pass
}

// begin checks that a call fits, and puts on the device what it needs.
func (n *Network) begin(ctx context.Context, s Setup, e extent) (*job, error) {
	if err := n.checkAdapter(s); err != nil {
		return nil, err
	}
	budget, err := n.budget(s, e)
	if err != nil {
		return nil, err
	}
	if n.capped() {
		n.limitHeap(n.footprint(s, e).total() + budget)
	}
	n.kept.Release(device.Mark{})
	n.scratch.Release(device.Mark{})
	n.bind(s)
	if err := n.load(ctx, s, e); err != nil {
		n.Free()
		return nil, err
	}
	j := n.newJob(s, e)
	j.budget = budget
	return j, nil
}

func (n *Network) checkAdapter(s Setup) error {
	if s.Adapter == nil {
		return nil
	}
	return s.Adapter.Check(n.Layers())
}

func (n *Network) newJob(s Setup, e extent) *job {
	j := &job{Network: n, extent: e, lasting: n.kept.Matrix}
	for _, steering := range s.Steering {
		j.hooks = append(j.hooks, n.newSteeringHook(steering))
	}
	return j
}

// checksum reads the layers in parallel: a large model's adapter is a gigabyte, which every call waits for.
func (n *Network) checksum(s Setup) uint64 {
	if s.Adapter == nil {
		return 0
	}
	sums := make([]uint64, len(s.Adapter.Layers))
	var layers sync.WaitGroup
	for i := range sums {
		layers.Go(func() {
			var sum maphash.Hash
			sum.SetSeed(n.seed)
			hashFactors(&sum, &s.Adapter.Layers[i])
			sums[i] = sum.Sum64()
		})
	}
	layers.Wait()
	return maphash.String(n.seed, fmt.Sprint(sums))
}

// bind drops what belongs to an earlier adapter.
func (n *Network) bind(s Setup) {
	if s.Frozen != nil && s.Frozen == n.frozen {
		return
	}
	n.frozen = s.Frozen
	want := binding{n.checksum(s), n.merges(s)}
	if want == n.bound {
		return
	}
	if n.bound.merged || want.merged {
		n.freeBlocks()
	}
	for i := range n.blocks {
		n.blocks[i].attached = false
	}
	n.bound = want
}
