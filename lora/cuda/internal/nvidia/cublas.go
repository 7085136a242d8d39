//go:build cgo && linux

package nvidia

// #include "calls.h"
import "C"

import "fmt"

// An Operand is a row-major matrix in a product, or the first of several.
type Operand struct {
	Address    Address
	Rows, Cols int // as stored
	Stride     int // values from one row to the next
	Step       int // values from one matrix to the next
	BFloat16   bool
	Transposed bool
}

// T returns the transpose.
func (m Operand) T() Operand {
	m.Transposed = !m.Transposed
	return m
}

// Slice returns n of the stored rows, from the given one on.
func (m Operand) Slice(row, n int) Operand {
	m.Address, m.Rows = m.at(row*m.Stride), n
	return m
}

// Columns returns n of the stored columns, from the given one on.
func (m Operand) Columns(col, n int) Operand {
	m.Address, m.Cols = m.at(col), n
	return m
}

func (m Operand) at(index int) Address {
	if m.BFloat16 {
		return m.Address + 2*Address(index)
	}
	return m.Address + 4*Address(index)
}

func (m Operand) toC() C.factor {
	c := C.factor{address: C.CUdeviceptr(m.Address), dtype: C.CUDA_R_32F, op: C.CUBLAS_OP_N, ld: C.int(m.Stride), step: C.longlong(m.Step)}
	if m.BFloat16 {
		c.dtype = C.CUDA_R_16BF
	}
	if m.Transposed {
		c.op = C.CUBLAS_OP_T
	}
	return c
}

// Multiply queues count products c = a b, or with add, c += a b. Both a and b
// are bf16 or float32. The sums are float32, and c is that or of their type.
func (g *GPU) Multiply(c, a, b Operand, count int, add bool) error {
	depth := a.Cols
	if a.Transposed {
		depth = a.Rows
	}
	var beta C.float
	if add {
		beta = 1
	}
	compute := C.cublasComputeType_t(C.CUBLAS_COMPUTE_32F_PEDANTIC) // never TF32, whatever the environment says
	if a.BFloat16 {
		compute = C.CUBLAS_COMPUTE_32F
	}
	call := "cublasGemmStridedBatchedEx"
	if count == 1 {
		call = "cublasGemmEx"
	}
	// cuBLAS is column-major and so sees each matrix transposed: it computes cᵀ = bᵀ aᵀ.
	err := g.do(func() error {
		return g.checkBLAS(call, C.gemm(g.table, g.blas, C.int(c.Cols), C.int(c.Rows), C.int(depth),
			b.toC(), a.toC(), beta, c.toC(), C.int(count), compute))
	})
	if err != nil {
		return fmt.Errorf("a product of %d×%d by %d×%d: %w", c.Rows, depth, depth, c.Cols, err)
	}
	return nil
}

func (g *GPU) checkBLAS(call string, status C.cublasStatus_t) error {
	switch status {
	case C.CUBLAS_STATUS_SUCCESS:
		return nil
	case C.CUBLAS_STATUS_ALLOC_FAILED:
		return fmt.Errorf("%s: %w", call, ErrOutOfMemory)
	}
	return fmt.Errorf("%s: %s (status %d)", call, C.GoString(C.cublasGetStatusString(g.table, status)), status)
}
