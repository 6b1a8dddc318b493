// Single elements of a float matrix whose dtype is known only at run time.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "weft/kernels/core/matrix.h"

namespace weft::cuda {

__device__ inline float load_float(const Matrix& matrix, int row, int col) {
  const std::int64_t index = row * matrix.stride + col;
  if (matrix.dtype == DType::kBF16) return static_cast<const __nv_bfloat16*>(matrix.data)[index];
  if (matrix.dtype == DType::kF16) return static_cast<const __half*>(matrix.data)[index];
  return static_cast<const float*>(matrix.data)[index];
}

__device__ inline void store_float(const Matrix& matrix, int row, int col, float value) {
  const std::int64_t index = row * matrix.stride + col;
  if (matrix.dtype == DType::kBF16) {
    static_cast<__nv_bfloat16*>(matrix.data)[index] = value;
  } else if (matrix.dtype == DType::kF16) {
    static_cast<__half*>(matrix.data)[index] = value;
  } else {
    static_cast<float*>(matrix.data)[index] = value;
  }
}

}  // namespace weft::cuda
