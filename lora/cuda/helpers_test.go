//go:build cgo && linux

package cuda

import (
	"errors"
	"os"
	"os/exec"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/lora/cuda/internal/nvidia"
	"github.com/assay/assay/lora/cuda/internal/standin"
)

var buildStandIn = sync.OnceValues(func() ([]byte, error) { return standin.Build("internal/standin", source) })

func standInBuild(t testing.TB) []byte {
	t.Helper()
	build, err := buildStandIn()
	if errors.Is(err, exec.ErrNotFound) {
		t.Skip("the stand-in for NVIDIA's libraries needs a C++ compiler")
	}
	require.NoError(t, err)
	return build
}

func newMachine(t testing.TB) *standin.Machine {
	t.Helper()
	return standin.New(t, standInBuild(t))
}

// openStandIn opens a device that must leave nothing behind when the test closes it.
func openStandIn(t testing.TB, m *standin.Machine) *gpu {
	t.Helper()
	d, err := open(m.Search())
	require.NoError(t, err)
	d.fused = fusedWidths // unchecked, so that a wrong kernel fails the test
	t.Cleanup(func() {
		assert.NoError(t, d.Close())
		assert.Zero(t, m.Objects())
	})
	return d
}

// openCard opens the real card, or skips if there is none. With ASSAY_TEST_GPU=1, there must be one.
func openCard(t testing.TB) *gpu {
	t.Helper()
	d, err := openFused(nvidia.DefaultSearch())
	if errors.Is(err, nvidia.ErrAbsent) && os.Getenv("ASSAY_TEST_GPU") != "1" {
		t.Skip(err)
	}
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, d.Close()) })
	t.Log(d)
	return d
}

func onEachGPU(t *testing.T, test func(t *testing.T, d *gpu)) {
	t.Parallel()
	t.Run("stand-in", func(t *testing.T) { test(t, openStandIn(t, newMachine(t))) })
	t.Run("gpu", func(t *testing.T) { test(t, openCard(t)) })
}
