//go:build !purego

package cpu

import (
	"testing"

	"github.com/stretchr/testify/assert"
	syscpu "golang.org/x/sys/cpu"
)

func TestBF16ProductsComeFirstExceptOnCoresWithAMX(t *testing.T) {
	x86, saved := &syscpu.X86, syscpu.X86
	t.Cleanup(func() { *x86 = saved })
	for _, feature := range []*bool{&x86.HasAVX2, &x86.HasFMA, &x86.HasBMI2, &x86.HasAVX512F, &x86.HasAVX512VL, &x86.HasAVX512BW, &x86.HasAVX512BF16} {
		*feature = true
	}
	x86.HasAMXBF16 = false
	assert.Equal(t, []string{"avx512bf16", "avx512", "avx2", "go"}, Kernels())
	x86.HasAMXBF16 = true
	assert.Equal(t, []string{"avx512", "avx512bf16", "avx2", "go"}, Kernels())
}
