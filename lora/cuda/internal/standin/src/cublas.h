// cuBLAS's two products, by the rules of its manual: column-major, with leading
// dimensions of at least the rows as stored, in the listed combinations of types.
#pragma once

#include "kernels.h"
#include "count.h"
#include "uploads.h"

enum { blasInvalidValue = 7, blasArchMismatch = 8, blasInternalError = 14, blasNotSupported = 15 };

static char theHandle;
static cublasMath_t mathMode;

cublasStatus_t cublasCreate_v2(cublasHandle_t *handle) {
	ENTER_CONTEXT(blasInternalError);
	*handle = (cublasHandle_t)&theHandle;
	mathMode = 0;
	controls.objects++;
	return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy_v2(cublasHandle_t handle) {
	ENTER_CONTEXT(blasInternalError);
	REQUIRE(handle == (cublasHandle_t)&theHandle, blasInvalidValue);
	controls.objects--;
	return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
	ENTER_CONTEXT(blasInternalError);
	REQUIRE(handle == (cublasHandle_t)&theHandle, blasInvalidValue);
	mathMode = mode;
	return CUBLAS_STATUS_SUCCESS;
}

const char *cublasGetStatusString(cublasStatus_t) { return "the stand-in refused"; }

// A Batch is count matrices op(X), each rows by cols.
struct Batch {
	const char *start;
	cudaDataType type;
	cublasOperation_t op;
	long long rows, cols, ld, step, count;

	long long storedRows() const { return op == CUBLAS_OP_N ? rows : cols; }
	long long storedCols() const { return op == CUBLAS_OP_N ? cols : rows; }
	size_t valueSize() const { return type == CUDA_R_16BF ? 2 : 4; }
	long long extent() const { return (storedCols() - 1) * ld + storedRows(); }
	size_t bytes() const { return ((count - 1) * step + extent()) * valueSize(); }

	bool valid() const {
		return (op == CUBLAS_OP_N || op == CUBLAS_OP_T) && ld >= storedRows() && step >= 0 &&
		       (uintptr_t)start % valueSize() == 0 && onDevice(start, bytes());
	}

	bool apartFrom(const Batch &other) const { return start + bytes() <= other.start || other.start + other.bytes() <= start; }

	float at(long long matrix, long long row, long long col) const {
		long long index = matrix * step + (op == CUBLAS_OP_N ? row + col * ld : col + row * ld);
		return type == CUDA_R_16BF ? __uint_as_float((unsigned)((uint16_t *)start)[index] << 16) : ((float *)start)[index];
	}
};

static float toTF32(float value) { return __uint_as_float((__float_as_uint(value) + 0x1000) & ~0x1fffu); }

static cublasStatus_t gemm(cublasHandle_t handle, const void *alpha, Batch a, Batch b, const void *beta, Batch c,
                           cublasComputeType_t compute, cublasGemmAlgo_t algorithm) {
	REQUIRE(handle == (cublasHandle_t)&theHandle, blasInvalidValue);
	REQUIRE(alpha && beta && !onDevice(alpha, 1) && !onDevice(beta, 1), blasInvalidValue);
	REQUIRE(c.rows > 0 && c.cols > 0 && a.cols > 0 && c.count > 0, blasInvalidValue); // stricter than cuBLAS, which allows 0
	REQUIRE(compute == CUBLAS_COMPUTE_32F || compute == CUBLAS_COMPUTE_32F_PEDANTIC, blasNotSupported);
	REQUIRE(a.type == b.type && (a.type == CUDA_R_32F || a.type == CUDA_R_16BF) && (c.type == CUDA_R_32F || c.type == a.type), blasNotSupported);
	REQUIRE(a.type == CUDA_R_32F || controls.capability >= 80, blasArchMismatch);
	REQUIRE(c.type == CUDA_R_32F || mathMode == CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION, blasNotSupported); // or its sums may be bf16
	REQUIRE(algorithm == CUBLAS_GEMM_DEFAULT, blasNotSupported);
	REQUIRE(a.valid(), blasInvalidValue);
	REQUIRE(b.valid(), blasInvalidValue);
	REQUIRE(c.valid(), blasInvalidValue);
	REQUIRE(c.apartFrom(a) && c.apartFrom(b), blasInvalidValue);
	REQUIRE(c.count == 1 || c.step >= c.extent(), blasInvalidValue);

	const long long m = c.rows, depth = a.cols;
	const float scale = *(const float *)alpha, keep = *(const float *)beta;
	if (controls.counting) {
		const int narrow = 512; // as an adapter's are
		double bytes = c.count * (m * depth * a.valueSize() + depth * c.cols * b.valueSize() + m * c.cols * c.valueSize() * (keep == 0 ? 1 : 2));
		const char *name = c.count > 1 ? "batched products" : m <= narrow || depth <= narrow ? "narrow products" : "products";
		countWork(name, bytes, 2.0 * c.count * m * depth * c.cols, a.type == CUDA_R_16BF ? bf16Rate : fp32Rate);
		return CUBLAS_STATUS_SUCCESS;
	}
	runUploads();
	const bool tf32 = !strcmp(controls.spoiled, "gemm");
	float *left = new float[m * (depth + 1)], *sum = left + m * depth;
	for (long long matrix = 0; matrix < c.count; matrix++) {
		for (long long i = 0; i < m * depth; i++) left[i] = tf32 ? toTF32(a.at(matrix, i % m, i / m)) : a.at(matrix, i % m, i / m);
		for (long long col = 0; col < c.cols; col++) {
			memset(sum, 0, m * sizeof(float));
			for (long long k = 0; k < depth; k++) {
				float right = b.at(matrix, k, col);
				for (long long row = 0; row < m; row++) sum[row] += left[k * m + row] * right;
			}
			Matrix out{(char *)c.start + (matrix * c.step + col * c.ld) * c.valueSize(), 1, (int)m, 0, c.type == CUDA_R_16BF};
			for (int row = 0; row < m; row++) out.set(0, row, scale * sum[row] + (keep == 0 ? 0 : keep * out.get(0, row))); // with beta 0, C is not read
		}
	}
	delete[] left;
	return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t opA, cublasOperation_t opB, int m, int n, int k,
                            const void *alpha, const void *a, cudaDataType typeA, int lda, const void *b, cudaDataType typeB,
                            int ldb, const void *beta, void *c, cudaDataType typeC, int ldc, cublasComputeType_t compute,
                            cublasGemmAlgo_t algorithm) {
	ENTER_CONTEXT(blasInternalError);
	return gemm(handle, alpha, {(const char *)a, typeA, opA, m, k, lda, 0, 1}, {(const char *)b, typeB, opB, k, n, ldb, 0, 1},
	            beta, {(const char *)c, typeC, CUBLAS_OP_N, m, n, ldc, 0, 1}, compute, algorithm);
}

cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t handle, cublasOperation_t opA, cublasOperation_t opB, int m, int n,
                                          int k, const void *alpha, const void *a, cudaDataType typeA, int lda, long long stepA,
                                          const void *b, cudaDataType typeB, int ldb, long long stepB, const void *beta, void *c,
                                          cudaDataType typeC, int ldc, long long stepC, int count, cublasComputeType_t compute,
                                          cublasGemmAlgo_t algorithm) {
	ENTER_CONTEXT(blasInternalError);
	return gemm(handle, alpha, {(const char *)a, typeA, opA, m, k, lda, stepA, count},
	            {(const char *)b, typeB, opB, k, n, ldb, stepB, count}, beta,
	            {(const char *)c, typeC, CUBLAS_OP_N, m, n, ldc, stepC, count}, compute, algorithm);
}
