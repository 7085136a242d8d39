//go:build cgo && linux

// Package standin builds, for tests only, a library with the interface of
// NVIDIA's driver, cuBLAS and NVRTC. It runs the real kernels' source on the
// host, and fails the test that breaks a rule of those libraries. It reports no
// GPU unless a test has switched it on ("armed" it) through this package.
package standin

/*
#cgo LDFLAGS: -ldl
#include <dlfcn.h>
#include <stdlib.h>
#include "controls.h"

static Controls *controls_of(const char *path) {
	void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
	return library ? dlsym(library, "standin_controls") : NULL;
}
*/
import "C"

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/lora/cuda/internal/nvidia"
)

// Kernels names the kernels of a source.
func Kernels(source string) (names []string) {
	for _, match := range regexp.MustCompile(`(?m)^(?:KERNEL|FUSED)\((\w+)\)`).FindAllStringSubmatch(source, -1) {
		names = append(names, match[1])
	}
	return names
}

// Build compiles a stand-in around the kernels. The folder is this package's.
// With no C++ compiler, the error is an [exec.ErrNotFound].
func Build(folder, source string) ([]byte, error) {
	dir, err := os.MkdirTemp("", "assay-standin-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	write := func(name, text string) error { return os.WriteFile(filepath.Join(dir, name), []byte(text), 0o666) }
	if err := errors.Join(
		write("kernels.cu", source),
		write("kernels.string", `R"source(`+source+`)source"`),
		write("kernels.list", "REGISTER("+strings.Join(Kernels(source), ") REGISTER(")+")"),
	); err != nil {
		return nil, err
	}
	library := filepath.Join(dir, "standin.so")
	log, err := exec.Command("c++", "-std=c++17", "-O1", "-ftree-vectorize", "-fno-strict-aliasing", "-fcf-protection=none",
		"-shared", "-fPIC", "-Wl,-Bsymbolic", "-I", dir, "-I", folder, "-I", filepath.Join(folder, "../nvidia"),
		"-o", library, filepath.Join(folder, "src/standin.cc")).CombinedOutput()
	if err != nil {
		return nil, fmt.Errorf("building the stand-in: %w\n%s", err, log)
	}
	return os.ReadFile(library)
}

// A Machine is a folder with one test's own copy of the stand-in, under each library's name.
type Machine struct {
	Folder   string
	controls *C.Controls
}

// Install writes a build to a new folder, as CUDA 13. No test has armed it.
func Install(t testing.TB, build []byte) string {
	t.Helper()
	folder := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(folder, "standin.so"), build, 0o777))
	for _, name := range []string{"libcuda.so.1", "libcublas.so.13", "libnvrtc.so.13"} {
		require.NoError(t, os.Symlink("standin.so", filepath.Join(folder, name)))
	}
	return folder
}

// New installs and arms a build, as a card of 1 GiB with compute capability 8.0.
func New(t testing.TB, build []byte) *Machine {
	t.Helper()
	m := &Machine{Folder: Install(t, build)}
	path := C.CString(filepath.Join(m.Folder, "standin.so"))
	defer C.free(unsafe.Pointer(path))
	m.controls = C.controls_of(path)
	require.NotNil(t, m.controls, "the stand-in does not load")
	*m.controls = C.Controls{armed: 1, driverVersion: 13000, capability: 80, memory: 1 << 30}
	t.Cleanup(func() { assert.Empty(t, m.Violation()) })
	return m
}

// Search finds only this machine's libraries.
func (m *Machine) Search() nvidia.Search {
	return nvidia.Search{Driver: []string{m.Folder}, Toolkit: []string{m.Folder}}
}

// SetCard sets the driver's version, such as 12040, and the compute capability, such as 86.
func (m *Machine) SetCard(driverVersion, capability int) {
	m.controls.driverVersion, m.controls.capability = C.int(driverVersion), C.int(capability)
}

// SetMemory sets the card's size in bytes.
func (m *Machine) SetMemory(bytes int64) { m.controls.memory = C.longlong(bytes) }

// Fail makes a function return an error from now on, or with "", none.
func (m *Machine) Fail(function string) { setText(&m.controls.failing, function) }

// Spoil makes a kernel do nothing, or with "gemm", makes cuBLAS round to TF32.
func (m *Machine) Spoil(kernel string) { setText(&m.controls.spoiled, kernel) }

// A Tally is the work of one kernel, of one kind of product, or of the uploads or downloads.
type Tally struct {
	Name                              string
	Calls, Bytes, Operations, Seconds float64
}

// Counts are some work, with its time by the model in count.h. That leaves out the host's own computing.
type Counts struct {
	Tallies        []Tally
	Waits, Seconds float64
}

// Bytes returns those of the tally with this name.
func (c Counts) Bytes(name string) (bytes int) {
	for _, t := range c.Tallies {
		if t.Name == name {
			bytes += int(t.Bytes)
		}
	}
	return bytes
}

// CountOnly makes the card compute nothing from now on, so that it can take a
// model of any size. Downloads give zeros. Nothing allocated before may be used after.
func (m *Machine) CountOnly() { m.controls.counting = 1 }

// TakeCounts returns the counts since it was last called.
func (m *Machine) TakeCounts() Counts {
	c := m.controls.counts
	m.controls.counts = C.Counts{}
	counts := Counts{Waits: float64(c.waits), Seconds: float64(max(c.host, c.card))}
	for _, t := range c.of {
		if t.calls > 0 {
			counts.Tallies = append(counts.Tallies, Tally{C.GoString(&t.name[0]), float64(t.calls), float64(t.bytes), float64(t.operations), float64(t.seconds)})
		}
	}
	return counts
}

// Used returns the bytes that are allocated.
func (m *Machine) Used() int64 { return int64(m.controls.used) }

// Objects counts the allocations, contexts and handles that are live.
func (m *Machine) Objects() int { return int(m.controls.objects) }

// Violation returns and forgets the first rule that was broken, if any.
func (m *Machine) Violation() string {
	defer clear(m.controls.violation[:])
	return C.GoString(&m.controls.violation[0])
}

func setText(dst *[64]C.char, text string) {
	clear(dst[:])
	for i := range len(text) {
		dst[i] = C.char(text[i])
	}
}
