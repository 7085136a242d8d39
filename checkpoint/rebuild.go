package checkpoint

import (
	"errors"
	"fmt"
	"strings"

	"github.com/assay/assay/internal/pickle"
)

// Tied and expanded tensors let a model be larger than its file, but not absurdly so.
const (
	maxExpansion   = 100
	expansionSlack = 256 << 20
	maxNameBytes   = 4096
)

func (a *archive) tensors(weights dict) ([]Tensor, error) {
	if weights.unnamed != nil {
		return nil, fmt.Errorf("a key of the model is %s, want a name of at most %d bytes", pickle.Describe(weights.unnamed), maxNameBytes)
	}
	tensors := make([]Tensor, 0, len(weights.keys))
	room := expansionSlack + maxExpansion*a.size
	headerRoom := maxHeaderBytes
	for _, name := range weights.keys {
		t, err := a.tensor(name, weights.values[name])
		if err != nil {
			return nil, fmt.Errorf("tensor %q: %w", name, err)
		}
		if _, joined := weights.values[name].(Tensor); joined { // from other files, which its parts were seen to fit
			room += t.bytes
		}
		if t.bytes > room {
			return nil, fmt.Errorf("tensor %q: shape %v takes the model past the limit of %d times the file's size", name, t.Shape, maxExpansion)
		}
		if headerRoom -= len(name) + 64; headerRoom < 0 {
			return nil, fmt.Errorf("%d tensors are more than a safetensors header can list", len(weights.keys))
		}
		tensors = append(tensors, t)
		room -= t.bytes
	}
	return tensors, nil
}

// isTensor reports whether v holds weights, even of a kind that we can't read,
// and so must not be passed over.
func isTensor(v any) bool {
	if _, joined := v.(Tensor); joined {
		return true
	}
	if items, ok := pickle.Items(v); ok && len(items) > 0 { // a quantised layer packs its weight and bias in a tuple
		class, _ := unwrap(items[0])
		return class == "torch._utils._rebuild_qtensor"
	}
	class, _ := unwrap(v)
	return strings.HasPrefix(string(class), "torch.") && strings.Contains(string(class), "._rebuild_") ||
		strings.HasSuffix(string(class), "Tensor")
}

// dtypeOf returns what stands for a dense tensor's type, or nil for any other value.
func dtypeOf(class pickle.Name, args []any) any {
	switch {
	case class == "torch._utils._rebuild_tensor_v3" && len(args) >= 7: // the newer types, on untyped storage
		return args[6]
	case class == "torch._utils._rebuild_tensor_v2" && len(args) >= 6:
		if id, _ := args[0].(pickle.Persistent); len(id) > 1 {
			return id[1]
		}
	}
	return nil
}

// tensor returns the tensor that v would rebuild, or that was put in its place.
func (a *archive) tensor(name string, v any) (Tensor, error) {
	if joined, ok := v.(Tensor); ok {
		joined.Name = name
		return joined, joined.check()
	}
	s, err := a.stored(v)
	if err != nil {
		return Tensor{}, err
	}
	return a.view(name, s)
}

// A stored is where a tensor's elements are.
type stored struct {
	dtype          DType
	storage        *record
	offset         int
	shape, strides []int
}

var errSlice = errors.New("it is one rank's slice of a model, not the whole: name the folder with all the ranks' files")

// stored reads the call that would rebuild a tensor, as torch/_utils.py defines it.
func (a *archive) stored(v any) (stored, error) {
	if isDistributed(v) {
		return stored{}, errSlice
	}
	class, args := unwrap(v)
	dtypeName := dtypeOf(class, args)
	if dtypeName == nil {
		return stored{}, fmt.Errorf("it is %s, want a dense tensor (not sparse, quantized or on the meta device)", pickle.Describe(v))
	}
	if flags, _ := pickle.Entries(args[len(args)-1]); len(flags) > 0 {
		return stored{}, errors.New("it is a lazily negated or conjugated view: save its resolve_neg().resolve_conj()")
	}

	// The device that the storage was on makes no difference to its bytes.
	id, _ := args[0].(pickle.Persistent) // "storage", class, key, device, length
	if len(id) != 5 || id[0] != "storage" {
		return stored{}, errors.New("it has no storage")
	}
	dtype := torchDType(dtypeName)
	if dtype == "" {
		return stored{}, fmt.Errorf("its dtype, %s, is not supported", pickle.Describe(dtypeName))
	}
	key, _ := id[2].(string)
	storage, err := a.record("data/" + key)
	if err != nil {
		return stored{}, err
	}
	if length, ok := id[4].(int); !ok || length < 0 || int64(length) > storage.data.Size()/int64(max(1, torchDType(id[1]).size())) {
		return stored{}, fmt.Errorf("its storage claims a length of %s, but holds %d bytes", pickle.Describe(id[4]), storage.data.Size())
	}

	offset, okOffset := args[1].(int)
	shape, okShape := ints(args[2])
	strides, okStrides := ints(args[3])
	if !okOffset || !okShape || !okStrides || len(shape) != len(strides) {
		return stored{}, fmt.Errorf("its offset, shape and strides must be 64-bit integers, in at most %d dimensions", maxDimensions)
	}
	return stored{dtype, storage, offset, shape, strides}, nil
}

// unwrap looks through what makes a tensor a parameter, or gives it attributes.
func unwrap(v any) (class pickle.Name, args []any) {
	for range 4 {
		if o, ok := v.(*pickle.Object); ok {
			class, args = o.Class, o.Args
		}
		if class == "torch._tensor._rebuild_from_type_v2" && len(args) == 4 {
			class, _ = args[0].(pickle.Name)
			args, _ = pickle.Items(args[2])
		}
		wrapper := strings.HasPrefix(string(class), "torch._utils._rebuild_parameter") ||
			class == "torch._utils._rebuild_device_tensor_from_cpu_tensor"
		if !wrapper || len(args) == 0 {
			break
		}
		v = args[0]
	}
	return class, args
}

func ints(v any) ([]int, bool) {
	items, ok := pickle.Items(v)
	if !ok || len(items) > maxDimensions {
		return nil, false
	}
	out := make([]int, len(items))
	for i, item := range items {
		if out[i], ok = item.(int); !ok {
			return nil, false
		}
	}
	return out, true
}

// torchDType returns the type that a storage class or a dtype stands for, or "".
func torchDType(v any) DType {
	name, _ := v.(pickle.Name)
	return dtypeNamed(string(name[strings.LastIndexByte(string(name), '.')+1:])) // in torch or torch.cuda
}
