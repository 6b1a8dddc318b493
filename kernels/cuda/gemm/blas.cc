// The 16-bit product of many rows, by cuBLASLt. Descriptors live on the stack and the library
// remembers its choice of kernel for a shape, so a call allocates nothing and needs no cache here.
#include <algorithm>
#include <bit>
#include <cstdint>

#include "weft/kernels/cuda/gemm/kernels.h"

namespace weft::cuda {
namespace {

constexpr std::string_view kDescribing = "describing a matrix product";

cudaDataType_t type_of(DType dtype) {
  if (dtype == DType::kBF16) return CUDA_R_16BF;
  return dtype == DType::kF16 ? CUDA_R_16F : CUDA_R_32F;
}

// cuBLASLt is column-major, so it sees each matrix transposed.
cublasLtMatrixLayoutOpaque_t layout_of(const Matrix& matrix) {
  cublasLtMatrixLayoutOpaque_t layout{};
  ensure(cublasLtMatrixLayoutInit(&layout, type_of(matrix.dtype), matrix.cols, matrix.rows,
                                  matrix.stride),
         kDescribing);
  return layout;
}

cublasLtMatmulDescOpaque_t description_of(const Gemm& op) {
  cublasLtMatmulDescOpaque_t description{};
  ensure(cublasLtMatmulDescInit(&description, CUBLAS_COMPUTE_32F, CUDA_R_32F), kDescribing);
  const auto set = [&](cublasLtMatmulDescAttributes_t attribute, auto value) {
    ensure(cublasLtMatmulDescSetAttribute(&description, attribute, static_cast<const void*>(&value),
                                          sizeof(value)),
           kDescribing);
  };
  set(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
  set(CUBLASLT_MATMUL_DESC_SM_COUNT_TARGET, op.sm_budget);
  if (op.bias.present()) {
    set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
    set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, op.bias.data);
  }
  return description;
}

// Capped at what any kernel needs, so that row slices of one shape share a remembered choice.
std::uint32_t alignment_of(const Matrix& matrix) {
  return 1U << std::countr_zero(reinterpret_cast<std::uintptr_t>(matrix.data) | 16U);
}

cublasLtMatmulPreferenceOpaque_t preference_of(const Gemm& op) {
  cublasLtMatmulPreferenceOpaque_t preference{};
  ensure(cublasLtMatmulPreferenceInit(&preference), kDescribing);
  const auto set = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    ensure(cublasLtMatmulPreferenceSetAttribute(&preference, attribute, &value, sizeof(value)),
           kDescribing);
  };
  set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, Launcher::kScratchBytes);
  // The other schemes round partial sums to 16 bits.
  set(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(op.w.values));
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(op.x.values));
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment_of(op.out));
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment_of(op.out));
  return preference;
}

}  // namespace

void run_blas(const Gemm& op, const Launcher& launcher) {
  auto description = description_of(op);
  auto preference = preference_of(op);
  auto w = layout_of(op.w.values);
  auto x = layout_of(op.x.values);
  auto out = layout_of(op.out);

  cublasLtMatmulHeuristicResult_t choice{};
  int found = 0;
  ensure(cublasLtMatmulAlgoGetHeuristic(launcher.blas(), &description, &w, &x, &out, &out,
                                        &preference, 1, &choice, &found),
         "choosing a kernel");
  if (found == 0) ensure(CUBLAS_STATUS_NOT_SUPPORTED, "choosing a kernel");

  const float alpha = 1;
  const float beta = 0;
  ensure(
      cublasLtMatmul(launcher.blas(), &description, &alpha, op.w.values.data, &w, op.x.values.data,
                     &x, &beta, op.out.data, &out, op.out.data, &out, &choice.algo,
                     launcher.scratch().data(), launcher.scratch().size(), launcher.stream()),
      "multiplying matrices");
}

}  // namespace weft::cuda
