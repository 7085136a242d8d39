package checkpoint

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"reflect"
	"slices"
	"sync"
)

const (
	// chunkBytes is how much of a tensor is handled at once: it fits in a core's cache.
	chunkBytes = 256 << 10
	// maxDimensions limits a tensor's rank, as PyTorch's own operations do.
	maxDimensions = 64
)

// Buffers for a chunk's bytes and its values. Those of a model's many tensors would be hundreds of megabytes of garbage.
var (
	bytePool  = sync.Pool{New: func() any { return new([chunkBytes]byte) }}
	valuePool = sync.Pool{New: func() any { return new([]float32) }}
)

// A Tensor is a named array in row-major order. One that comes from a file
// reads its values when asked, and so needs the file to be open still.
type Tensor struct {
	Name  string
	DType DType
	Shape []int // empty for a scalar

	bytes  int64
	chunks chunks
}

// chunks hands a tensor's little-endian bytes to yield in order, some whole
// elements at a time. A chunk is valid until yield returns. An empty one lets
// yield stop long work that has no bytes to show yet.
type chunks func(yield func([]byte) error) error

// NewTensor returns a tensor that refers to data, without copying it. A shape
// that does not fit the data is reported when the tensor is read or written.
func NewTensor[T float64 | float32 | int64 | int32 | int16 | int8 | uint8 | bool](name string, shape []int, data []T) Tensor {
	dtype := dtypeNamed(reflect.TypeFor[T]().Name())
	encode := func(yield func([]byte) error) (err error) {
		var buf []byte
		for part := range slices.Chunk(data, chunkBytes/dtype.size()) {
			if buf, err = binary.Append(buf[:0], binary.LittleEndian, part); err != nil {
				return err
			}
			if err = yield(buf); err != nil {
				return err
			}
		}
		return nil
	}
	return Tensor{name, dtype, slices.Clone(shape), int64(len(data)) * int64(dtype.size()), encode}
}

// Float32s returns the values of a floating tensor. F64 is rounded to nearest;
// the other types are exact.
func (t Tensor) Float32s() ([]float32, error) { return floats[float32](t) }

// Float64s returns the values of a floating tensor.
func (t Tensor) Float64s() ([]float64, error) { return floats[float64](t) }

// Int64s returns the values of an integer or bool tensor.
func (t Tensor) Int64s() ([]int64, error) {
	if t.DType.floating() || t.DType == "C64" {
		return nil, fmt.Errorf("tensor %q is %s, want integers", t.Name, t.DType)
	}
	return values(t, func(dst []int64, src []byte, d DType) {
		size := d.size()
		for i := range dst {
			dst[i] = decodeInt(src[i*size:(i+1)*size], d)
		}
	})
}

// StreamFloat32s is [Tensor.Float32s] in bounded memory. It hands the values to
// yield in order, some at a time, and they last until it returns.
func (t Tensor) StreamFloat32s(yield func(values []float32) error) error {
	if err := t.check(); err != nil {
		return err
	}
	if yield == nil {
		return errors.New("yield is nil")
	}
	if !t.DType.floating() {
		return fmt.Errorf("tensor %q is %s, want a floating type", t.Name, t.DType)
	}
	values := valuePool.Get().(*[]float32)
	defer valuePool.Put(values)
	return t.chunks(func(chunk []byte) error {
		n := len(chunk) / t.DType.size()
		*values = slices.Grow((*values)[:0], n)[:n]
		decodeFloats(*values, chunk, t.DType)
		return yield(*values)
	})
}

// WriteTo writes the tensor's values as they are stored: little-endian, in its own type.
func (t Tensor) WriteTo(w io.Writer) (written int64, err error) {
	if w == nil {
		return 0, errNilWriter
	}
	if err := t.check(); err != nil {
		return 0, err
	}
	err = t.chunks(func(chunk []byte) error {
		n, err := w.Write(chunk)
		written += int64(n)
		return err
	})
	return written, err
}

func floats[T float32 | float64](t Tensor) ([]T, error) {
	if !t.DType.floating() {
		return nil, fmt.Errorf("tensor %q is %s, want a floating type", t.Name, t.DType)
	}
	return values(t, decodeFloats[T])
}

func values[T any](t Tensor, decode func(dst []T, src []byte, d DType)) ([]T, error) {
	if err := t.check(); err != nil {
		return nil, err
	}
	out := make([]T, t.bytes/int64(t.DType.size()))
	rest := out
	err := t.chunks(func(chunk []byte) error {
		n := len(chunk) / t.DType.size()
		decode(rest[:n], chunk, t.DType)
		rest = rest[n:]
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("tensor %q: %w", t.Name, err)
	}
	return out, nil
}

// check reports exported fields, which anyone can set, that do not fit the data.
func (t Tensor) check() error {
	size := int64(t.DType.size())
	if size == 0 {
		return fmt.Errorf("tensor %q has the unsupported dtype %.20q", t.Name, t.DType)
	}
	n, err := elements(t.Shape)
	switch {
	case err != nil:
		return fmt.Errorf("tensor %q: %w", t.Name, err)
	case t.chunks == nil:
		return fmt.Errorf("tensor %q has no data: make it with NewTensor", t.Name)
	case n*size != t.bytes:
		return fmt.Errorf("tensor %q: shape %v needs %d values of %s (%d bytes), but there are %d (%d bytes)",
			t.Name, t.Shape, n, t.DType, n*size, t.bytes/size, t.bytes)
	}
	return nil
}

// elements returns the product of shape, small enough to multiply by an element's size.
func elements(shape []int) (int64, error) {
	if len(shape) > maxDimensions {
		return 0, fmt.Errorf("%d dimensions are past the limit of %d", len(shape), maxDimensions)
	}
	n := int64(1)
	for _, d := range shape {
		if d < 0 || d > 0 && n > math.MaxInt64/8/int64(d) {
			return 0, fmt.Errorf("shape %v is impossible", shape)
		}
		n *= int64(d)
	}
	return n, nil
}

func textChunks(text []byte) chunks {
	return func(yield func([]byte) error) error { return yield(text) }
}

func (c chunks) writeTo(w io.Writer) error {
	return c(func(chunk []byte) error {
		_, err := w.Write(chunk)
		return err
	})
}

// fileChunks reads size bytes at offset.
func fileChunks(r io.ReaderAt, path string, offset, size int64) chunks {
	return func(yield func([]byte) error) error {
		buf := bytePool.Get().(*[chunkBytes]byte)
		defer bytePool.Put(buf)
		for done := int64(0); done < size; done += chunkBytes {
			chunk := buf[:min(size-done, chunkBytes)]
			if _, err := r.ReadAt(chunk, offset+done); errors.Is(err, io.EOF) {
				return fmt.Errorf("%s has shrunk since it was opened: %w", path, errTruncated)
			} else if err != nil {
				return err
			}
			if err := yield(chunk); err != nil {
				return err
			}
		}
		return nil
	}
}
