package checkpoint_test

import (
	"archive/zip"
	"bytes"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/checkpoint"
)

// The files in testdata are made by bench/freeze/make_cases.py, and those of
// the tiny run by bench/reference/make_training_run.py.
const (
	plain   = "testdata/equivalent/plain.pt"
	tinyRun = "../examples/freeze/demo/"
)

func load(t testing.TB, path string) *checkpoint.Checkpoint {
	t.Helper()
	c := must(checkpoint.Load(path))
	t.Cleanup(func() { assert.NoError(t, c.Close()) })
	return c
}

func TestTheWayACheckpointWasSavedDoesNotChangeWhatIsFrozen(t *testing.T) {
	want := files(t, freeze(t, load(t, plain), t.TempDir()).Dir)
	paths := must(filepath.Glob("testdata/equivalent/*"))
	require.Len(t, paths, 12)
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			assert.Equal(t, want, files(t, freeze(t, load(t, path), t.TempDir()).Dir))
		})
	}
}

func TestNumPy1ScalarsAreReadInEitherByteOrder(t *testing.T) {
	scalar := func(order, data string) string {
		dtype := "cnumpy\ndtype\n" + pyTuple(pyString("i2")) + "R" + pyTuple(pyInt(3), pyString(order)) + "b"
		return "cnumpy.core.multiarray\nscalar\n" + pyTuple(dtype, "c_codecs\nencode\n"+pyTuple(pyString(data))+"R") + "R"
	}
	pickle := pyCheckpoint(oneFloat, "processed_tokens", scalar("<", "\u00c8\x01"), "step", scalar(">", "\x01\u00c8"))
	c := load(t, tempFile(t, "c.pt", torchFile(pickle, make([]byte, 4))))
	assert.Equal(t, checkpoint.Info{Step: 456, ProcessedTokens: new(int64(456))}, c.Info)
}

func TestAPickleThatNamesACallableRunsNothing(t *testing.T) {
	trap := must(os.ReadFile("testdata/equivalent/trap.pt"))
	require.Contains(t, string(trap), "system\n")
	require.Contains(t, string(trap), "mkdir trap-was-sprung")
	call := "cos\nsystem\n" + pyTuple(pyString("mkdir trap-was-sprung")) + "R"
	t.Chdir(t.TempDir())

	// Beside the fields that matter it is skipped, and in place of one it is refused.
	freeze(t, load(t, tempFile(t, "trap.pt", trap)), t.TempDir())
	_, err := checkpoint.Load(tempFile(t, "trap.pt", torchFile(pyCheckpoint(call), nil)))
	require.ErrorContains(t, err, "it has no state dict")

	assert.Empty(t, must(os.ReadDir(".")))
}

func TestAPrefixStaysUnlessEveryNameHasIt(t *testing.T) {
	pickle := pyDict("step", pyInt(1), "model", pyDict("module.a", oneFloat, "b", oneFloat)) + "."
	c := load(t, tempFile(t, "c.pt", torchFile(pickle, make([]byte, 4))))
	assert.Equal(t, "module.a", c.Tensors[0].Name)
}

func TestAConfigValueThatJSONCannotHoldIsNullWithAWarning(t *testing.T) {
	c := load(t, "testdata/odd-config.pt")
	assert.JSONEq(t, `{"dtype": "bfloat16", "root": "/data/run", "limit": null, "lr": 0.5, "device": null}`, string(c.Config))
	require.Len(t, c.Warnings, 1)
	assert.Contains(t, c.Warnings[0], `"device" is an object made by "torch.device"`)
}

func TestBulkyStateBesideTheModelIsNotReadIntoMemory(t *testing.T) {
	array := pyString(strings.Repeat("x", 32<<20))
	pickle := pyCheckpoint(oneFloat, "replay_buffer", array, "optimizer", pyView("Float", 8<<20, 0, []int{8 << 20}, []int{1}))
	path := tempFile(t, "c.pt", torchFile(pickle, make([]byte, 32<<20)))

	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	load(t, path)
	runtime.ReadMemStats(&after)
	assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(2<<20))
}

var oneFloat = pyView("Float", 1, 0, []int{1}, []int{1})

// badPickles maps what an error should say to a pickle whose storage has six floats.
func badPickles() map[string]string {
	view := func(offset int, shape, strides []int) string {
		return pyCheckpoint(pyView("Float", 6, offset, shape, strides))
	}
	doubling := "]q\x00" + strings.Repeat("0h\x00h\x00\x86q\x00", 50) // each level holds the last one twice
	return map[string]string{
		"offset 1, shape [2 3] and strides [3 1] reach outside": view(1, []int{2, 3}, []int{3, 1}),
		"strides [-1] reach outside":                            view(0, []int{2}, []int{-1}),
		"strides [4611686018427387904] reach outside":           view(0, []int{5}, []int{1 << 62}),
		"offset -1":                                      view(-1, nil, nil),
		"is impossible":                                  view(0, []int{1 << 40, 1 << 40}, []int{0, 0}),
		"limit of 100 times the file's size":             view(0, []int{1 << 40}, []int{0}),
		"at most 64 dimensions":                          view(0, make([]int, 65), make([]int, 65)),
		"claims a length of 1099511627776":               pyCheckpoint(pyView("Float", 1<<40, 0, nil, nil)),
		`its dtype, "torch.QInt8Storage", is not`:        pyCheckpoint(pyView("QInt8", 1, 0, nil, nil)),
		"claims more bytes than there are":               "\x80\x04\x8e\xff\xff\xff\xff\xff\xff\xff\x7f.",
		"limit of 1000 levels":                           strings.Repeat("(", 2000),
		"limit of 64 levels":                             pyCheckpoint(oneFloat, "config", pyDict("loop", "]q\x00h\x00a")),
		"larger than the limit of 4 MiB":                 pyCheckpoint(oneFloat, "config", pyDict("bomb", doubling)),
		"opcode 0xff":                                    "\x80\x02\xff",
		"lacks its operands":                             "}(Nu.",
		"holds a value of type list":                     "].",
		"no state dict; the keys are [step, state_dict]": pyDict("step", pyInt(1), "state_dict", "}") + ".",
		`would both be named "w"`:                        pyDict("step", pyInt(1), "model", pyDict("w", oneFloat, "_orig_mod.w", oneFloat)) + ".",
		`field "step" is "last", want an integer`:        pyCheckpoint(oneFloat, "step", pyString("last")),
		`"step" is an object made by "my.Counter"`:       pyCheckpoint(oneFloat, "step", "cmy\nCounter\n)R"),
		"the step is -1":                                 pyCheckpoint(oneFloat, "step", pyInt(-1)),
		"the config is":                                  pyCheckpoint(oneFloat, "config", pyString("gpt2")),
	}
}

func TestLoadNamesTheFileAndWhatIsWrongWithIt(t *testing.T) {
	saved := func(name string) []byte { return must(os.ReadFile("testdata/" + name)) }
	good := pyCheckpoint(oneFloat)
	cases := map[string][]byte{
		"from before PyTorch 1.6":           saved("legacy.pt"),
		"no step is recorded":               saved("forms/state-dict.pt"),
		"the model has no tensors":          safetensors(`{"__metadata__":{"step":"1"}}`, nil),
		"save model.state_dict()":           saved("whole-module.pt"),
		"want a dense tensor":               saved("sparse.pt"),
		"not a torch.save zip file":         []byte("step,loss\n1,0.5\n"),
		"has no data.pkl":                   zipFile(zip.Store, "notes.txt", ""),
		`the archive has no "data/0"`:       zipFile(zip.Store, "data.pkl", good),
		"is compressed":                     zipFile(zip.Deflate, "data.pkl", good),
		`the byte order is "big"`:           zipFile(zip.Store, "data.pkl", good, "byteorder", "big"),
		`"data.pkl" fails its checksum`:     bytes.Replace(saved("equivalent/plain.pt"), []byte("tiny"), []byte("tinY"), 1),
		"checkpoint-N; the keys are [a]":    safetensors(`{"__metadata__":{"a":"b"},"w":{"dtype":"U8","shape":[],"data_offsets":[0,1]}}`, []byte{1}),
		`"config" is "{'a': 1}", want JSON`: safetensors(`{"__metadata__":{"step":"1","config":"{'a': 1}"}}`, nil),
	}
	for want, pickle := range badPickles() {
		cases[want] = torchFile(pickle, make([]byte, 24))
	}
	for want, data := range cases {
		path := tempFile(t, "c.pt", data)
		_, err := checkpoint.Load(path)
		require.ErrorContains(t, err, path, want)
		require.ErrorContains(t, err, want)
	}
}

func TestACheckpointCutAnywhereIsTruncated(t *testing.T) {
	whole := must(os.ReadFile(plain))
	path := tempFile(t, "c.pt", whole)
	for n := len(whole) - 1; n >= 0; n -= 7 {
		require.NoError(t, os.Truncate(path, int64(n)))
		_, err := checkpoint.Load(path)
		require.ErrorIs(t, err, checkpoint.ErrTruncated, "%d bytes", n)
	}
}
