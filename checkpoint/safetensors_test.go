package checkpoint_test

import (
	"bytes"
	"encoding/binary"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/checkpoint"
)

// tempFile writes data to a new file and returns its path.
func tempFile(t testing.TB, name string, data []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, data, 0o600))
	return path
}

// safetensors lays out a file by hand.
func safetensors(header string, data []byte) []byte {
	return append(append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header...), data...)
}

func open(t testing.TB, path string) *checkpoint.File {
	t.Helper()
	f := must(checkpoint.Open(path))
	t.Cleanup(func() { assert.NoError(t, f.Close()) })
	return f
}

// must unwraps a result that the test does not doubt.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func TestSavedTensorsAreReadBack(t *testing.T) {
	long := make([]float32, 200_001) // several chunks
	for i := range long {
		long[i] = float32(i)
	}
	path := filepath.Join(t.TempDir(), "new folder", "w.safetensors")
	require.NoError(t, checkpoint.Save(path, []checkpoint.Tensor{
		checkpoint.NewTensor("long", []int{len(long)}, long),
		checkpoint.NewTensor("scalar", nil, []float64{math.Pi}),
		checkpoint.NewTensor("empty", []int{0, 3}, []float32{}),
		checkpoint.NewTensor("ids", []int{1, 2}, []int64{-1, 1 << 40}),
		checkpoint.NewTensor("small", []int{2}, []int16{-2, 300}),
		checkpoint.NewTensor("mask", []int{2}, []bool{true, false}),
	}, map[string]string{"note": "é <b>"}))

	f := open(t, path)
	assert.Equal(t, map[string]string{"note": "é <b>"}, f.Metadata())
	assert.Len(t, f.Tensors(), 6)
	assert.Equal(t, long, must(must(f.Tensor("long")).Float32s()))
	assert.Equal(t, []float64{math.Pi}, must(must(f.Tensor("scalar")).Float64s()))
	assert.Equal(t, []int{0, 3}, must(f.Tensor("empty")).Shape)
	assert.Equal(t, []int64{-1, 1 << 40}, must(must(f.Tensor("ids")).Int64s()))
	assert.Equal(t, []int64{-2, 300}, must(must(f.Tensor("small")).Int64s()))
	assert.Equal(t, []int64{1, 0}, must(must(f.Tensor("mask")).Int64s()))

	_, err := f.Tensor("absent")
	require.ErrorContains(t, err, `w.safetensors has no tensor "absent"`)
	_, err = must(f.Tensor("ids")).Float32s()
	require.ErrorContains(t, err, "is I64, want a floating type")
	_, err = must(f.Tensor("long")).Int64s()
	require.ErrorContains(t, err, "is F32, want integers")
}

func TestNarrowFloatsWidenExactly(t *testing.T) {
	for dtype, c := range map[string]struct {
		data []byte
		want []float32
	}{
		"F16":     {[]byte{0x01, 0x00, 0xFF, 0xFB}, []float32{0x1p-24, -65504}},
		"BF16":    {[]byte{0x81, 0x3F, 0x00, 0xC0}, []float32{1 + 0x1p-7, -2}},
		"F8_E4M3": {[]byte{0x01, 0x38, 0x7E, 0xFE}, []float32{0x1p-9, 1, 448, -448}},
		"F8_E5M2": {[]byte{0x01, 0x3C, 0x7B, 0xFB}, []float32{0x1p-16, 1, 57344, -57344}},
	} {
		shape := string(rune('0' + len(c.want)))
		file := safetensors(`{"x":{"dtype":"`+dtype+`","shape":[`+shape+`],"data_offsets":[0,4]}}`, c.data)
		assert.Equal(t, c.want, must(open(t, tempFile(t, "x", file)).Tensors()[0].Float32s()), dtype)
	}
}

func TestTheOrderOfTensorsDoesNotChangeTheBytes(t *testing.T) {
	a, b := checkpoint.NewTensor("a", []int{1}, []uint8{7}), checkpoint.NewTensor("b", []int{1}, []float32{1})
	want := safetensors(`{"a":{"dtype":"U8","shape":[1],"data_offsets":[4,5]},"b":{"dtype":"F32","shape":[1],"data_offsets":[0,4]}}      `,
		[]byte{0, 0, 0x80, 0x3F, 7})
	for _, tensors := range [][]checkpoint.Tensor{{a, b}, {b, a}} {
		var got bytes.Buffer
		require.NoError(t, checkpoint.Write(&got, tensors, nil))
		assert.Equal(t, want, got.Bytes())
	}
}

func TestSaveRefusesBadTensorsAndKeepsTheOldFile(t *testing.T) {
	x := checkpoint.NewTensor("x", []int{1}, []float32{1})
	for want, tensors := range map[string][]checkpoint.Tensor{
		"shape [2 2] needs 4 values": {checkpoint.NewTensor("x", []int{2, 2}, []float32{1})},
		"shape [-1] is impossible":   {checkpoint.NewTensor("x", []int{-1}, []float32{1})},
		`two tensors are named "x"`:  {x, x},
		"cannot be named":            {checkpoint.NewTensor("__metadata__", nil, []float32{1})},
		"make it with NewTensor":     {{Name: "x", DType: checkpoint.F32}},
	} {
		path := tempFile(t, "w.safetensors", []byte("old"))
		require.ErrorContains(t, checkpoint.Save(path, tensors, nil), want)
		assert.Equal(t, "old", string(must(os.ReadFile(path))))
	}
}

func damagedSafetensors() map[string][]byte {
	entry := func(fields string) []byte { return safetensors(`{"x":{`+fields+`}}`, make([]byte, 8)) }
	return map[string][]byte{
		"only 0 bytes":                nil,
		"not a safetensors file":      []byte("<!DOCTYPE html>"),
		"Git LFS pointer":             []byte("version https://git-lfs.github.com/spec/v1\n"),
		"past the limit of 100000000": []byte("\xff\xff\xff\xff\xff\xff\xff\xff{}"),
		"claims 200 bytes":            []byte("\xc8\x00\x00\x00\x00\x00\x00\x00{}"),
		"not valid JSON":              safetensors(`{"x":`, nil),
		"strings to strings":          safetensors(`{"__metadata__":{"step":1}}`, nil),
		"damaged header entry":        entry(`"shape":"big"`),
		"needs a shape":               entry(`"dtype":"F32","shape":[2],"data_offsets":[8,0]`),
		`unsupported dtype "F4"`:      entry(`"dtype":"F4","shape":[16],"data_offsets":[0,8]`),
		"needs 3 values":              entry(`"dtype":"F32","shape":[3],"data_offsets":[0,8]`),
		"is impossible":               entry(`"dtype":"F32","shape":[4294967296,4294967296],"data_offsets":[0,0]`),
		"need 4000000000000 bytes":    entry(`"dtype":"F32","shape":[1000000000000],"data_offsets":[0,4000000000000]`),
		"begins at byte 4":            entry(`"dtype":"F32","shape":[1],"data_offsets":[4,8]`),
		"belong to no tensor":         entry(`"dtype":"F32","shape":[1],"data_offsets":[0,4]`),
	}
}

func TestOpenNamesTheFileAndTheDamage(t *testing.T) {
	for want, data := range damagedSafetensors() {
		path := tempFile(t, "w.safetensors", data)
		_, err := checkpoint.Open(path)
		require.ErrorContains(t, err, path)
		require.ErrorContains(t, err, want)
	}
}

func TestASafetensorsFileCutAnywhereIsTruncated(t *testing.T) {
	whole := safetensors(`{"x":{"dtype":"F32","shape":[2],"data_offsets":[0,8]}}`, make([]byte, 8))
	path := tempFile(t, "w.safetensors", whole)
	opened := open(t, path)
	for n := range slices.Backward(whole) {
		require.NoError(t, os.Truncate(path, int64(n)))
		_, err := checkpoint.Open(path)
		require.ErrorIs(t, err, checkpoint.ErrTruncated)
	}
	_, err := opened.Tensors()[0].Float32s()
	require.ErrorIs(t, err, checkpoint.ErrTruncated)
}
