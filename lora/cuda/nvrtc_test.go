//go:build cgo && linux

package cuda

import (
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/assay/assay/lora/cuda/internal/nvidia"
	"github.com/assay/assay/lora/cuda/internal/standin"
)

// These tests need NVRTC, but no GPU. .ci/cuda installs it.

func eachCompiler(t *testing.T, test func(t *testing.T, compiler *nvidia.Compiler)) {
	t.Parallel()
	for _, version := range []int{12, 13} {
		t.Run(fmt.Sprint("cuda", version), func(t *testing.T) {
			t.Parallel()
			compiler, err := nvidia.OpenCompiler(nvidia.DefaultSearch().Toolkit, version)
			if errors.Is(err, nvidia.ErrAbsent) {
				t.Skip(err)
			}
			require.NoError(t, err)
			test(t, compiler)
		})
	}
}

func TestNVRTCCompilesEveryKernel(t *testing.T) {
	eachCompiler(t, func(t *testing.T, compiler *nvidia.Compiler) {
		const unknown = 990
		for capability, want := range map[int]string{80: "\x7fELF", 90: "\x7fELF", unknown: ".target sm_"} {
			// A kernel that spills, or copies its table, would be right but slow.
			image, err := compiler.Compile(source, capability,
				"--ptxas-options=--warn-on-local-memory-usage", "--ptxas-options=--warn-on-spills", "--ptxas-options=--warning-as-error")
			require.NoError(t, err)
			assert.Contains(t, string(image), want)
			for _, kernel := range standin.Kernels(source) {
				assert.Regexp(t, `(\.text\.|\.entry )`+kernel+`\b`, string(image), "capability %d", capability)
			}
		}
	})
}

func TestACompilersComplaintIsInTheError(t *testing.T) {
	eachCompiler(t, func(t *testing.T, compiler *nvidia.Compiler) {
		_, err := compiler.Compile("__global__ void k() { typo(); }", 80)
		require.ErrorContains(t, err, `identifier "typo" is undefined`)
	})
}
