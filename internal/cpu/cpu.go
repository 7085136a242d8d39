// Package cpu implements the device interface on the host's cores, with
// assembly kernels chosen at run time and a pure-Go twin of each.
//
// Every output value is summed in an order that depends only on its own
// inputs. Results are therefore the same, bit for bit, for any
// number of threads and whatever else is in the batch.
package cpu

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/KimMachineGun/automemlimit/memlimit"

	"github.com/assay/assay/internal/device"
)

// Device is the CPU. Its operations are done when they return. Its buffers last
// until they are freed, or until it is closed or collected.
type Device struct {
	kernels *kernels
	workers []*worker
	job     atomic.Pointer[job]
	pool    pool
	shared  scratch // for an operation's results between two parallel steps

	// The left-hand side of the last product in bf16.
	rounded     device.Rounded
	roundedCopy view
	roundedRoom scratch
}

var _ device.Device = (*Device)(nil)

// Kernels names the kernels that this processor can run, best first.
func Kernels() []string {
	var names []string
	for _, k := range available() {
		names = append(names, k.name)
	}
	return names
}

func available() []*kernels { return append(accelerated(), portable()) }

// New returns a device that uses so many threads, or with 0, all cores. It
// takes the best kernels, unless the variable ASSAY_KERNEL names others.
func New(threads int) (*Device, error) {
	const maxThreads = 4096
	if threads < 0 || threads > maxThreads {
		return nil, fmt.Errorf("%d threads: want 1 to %d, or 0 for all cores", threads, maxThreads)
	}
	if threads == 0 {
		threads = runtime.GOMAXPROCS(0)
	}
	choice := 0
	if name := os.Getenv("ASSAY_KERNEL"); name != "" {
		if choice = slices.Index(Kernels(), name); choice < 0 {
			return nil, fmt.Errorf("ASSAY_KERNEL is %q, but this processor runs only %s", name, strings.Join(Kernels(), ", "))
		}
	}
	return newDevice(available()[choice], threads), nil
}

func newDevice(k *kernels, threads int) *Device {
	d := &Device{kernels: k, pool: pool{}}
	runtime.AddCleanup(d, pool.freeAll, d.pool)
	for range threads {
		d.workers = append(d.workers, &worker{kernels: k, edge: make([]float32, tileRows*k.width)})
	}
	return d
}

func (d *Device) String() string {
	if len(d.workers) == 1 {
		return fmt.Sprintf("cpu (%s, 1 thread)", d.kernels.name)
	}
	return fmt.Sprintf("cpu (%s, %d threads)", d.kernels.name, len(d.workers))
}

// Limits implements [device.Memory]. A thousand tokens pay for reading the weights.
func (d *Device) Limits() device.Limits {
	return device.Limits{Tokens: 1024, Bytes: 2 << 30, Total: totalMemory()}
}

// totalMemory is the machine's, or less where a container or a batch job is
// limited. It is 0 if neither can be read.
func totalMemory() int64 {
	total, _ := memlimit.FromSystem()
	if limit, err := memlimit.FromCgroup(); err == nil && (limit < total || total == 0) {
		total = limit
	}
	return int64(total)
}

// Precisions implements [device.Memory].
func (d *Device) Precisions() []device.DType { return []device.DType{device.Float32, device.BFloat16} }

// Sync implements [device.Memory].
func (d *Device) Sync() error { return nil }

// Close implements [device.Memory].
func (d *Device) Close() error {
	d.pool.freeAll()
	return nil
}

// A worker is what one goroutine needs to run kernels without allocating.
type worker struct {
	*kernels
	awake   atomic.Bool // whether it has a goroutine
	call    tile
	edge    []float32 // a tile, for the columns that do not fill one
	scratch scratch

	_ [128]byte // so that two workers, which write to all this often, share no cache line
}

// scratch is memory that lasts for one task.
type scratch struct {
	data []float32
	used int
}

func (s *scratch) reset() { s.used = 0 }

// take returns n values with undefined contents, starting on a cache line.
func (s *scratch) take(n int) []float32 {
	size := roundUp(n, 16)
	if s.used+size > len(s.data) {
		// Earlier slices keep the old array alive for as long as they need it.
		s.data = make([]float32, max(2*(s.used+size), 1<<14))
	}
	s.used += size
	return s.data[s.used-size:][:n]
}

// dense returns a view with no gaps between its rows.
func (s *scratch) dense(rows, cols int) view { return view{s.take(rows * cols), rows, cols, cols} }

// matrix returns a view whose rows are an odd number of cache lines apart, so
// that a column spreads over the cache's sets.
func (s *scratch) matrix(rows, cols int) view {
	stride := roundUp(cols, 16) | 16
	return view{s.take(rows * stride), rows, cols, stride}
}
