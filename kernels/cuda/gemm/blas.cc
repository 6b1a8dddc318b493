// The product by cuBLASLt. Descriptors live on the stack and the library remembers its
// choice of kernel for a shape, so a call allocates nothing and needs no cache here.
#include <algorithm>
#include <bit>
#include <cstdint>

#include "weft/kernels/cuda/gemm/kernels.h"

namespace weft::cuda {
namespace {

constexpr std::string_view kDescribing = "describing a matrix product";

bool sums_integers(const Gemm& op) {
  return op.out.dtype == DType::kI32;
}

cudaDataType_t type_of(DType dtype) {
  switch (dtype) {
    case DType::kF16:
      return CUDA_R_16F;
    case DType::kBF16:
      return CUDA_R_16BF;
    case DType::kI8:
      return CUDA_R_8I;
    case DType::kF8:
      return CUDA_R_8F_E4M3;
    case DType::kI32:
      return CUDA_R_32I;
    case DType::kF32:
      break;
  }
  return CUDA_R_32F;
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
  ensure(sums_integers(op) ? cublasLtMatmulDescInit(&description, CUBLAS_COMPUTE_32I, CUDA_R_32I)
                           : cublasLtMatmulDescInit(&description, CUBLAS_COMPUTE_32F, CUDA_R_32F),
         kDescribing);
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
  if (op.x.quantized() && op.x.scales != nullptr) {
    set(CUBLASLT_MATMUL_DESC_A_SCALE_MODE, CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F);
    set(CUBLASLT_MATMUL_DESC_B_SCALE_MODE, CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F);
    set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, op.w.scales);
    set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, op.x.scales);
  }
  return description;
}

// Capped at what any kernel needs, so that row slices of one shape share a remembered choice.
std::uint32_t alignment_of(const Matrix& matrix) {
  return 1U << std::countr_zero(reinterpret_cast<std::uintptr_t>(matrix.data) | 16U);
}

cublasLtMatmulPreferenceOpaque_t preference_of(const Gemm& op, std::size_t workspace_bytes) {
  cublasLtMatmulPreferenceOpaque_t preference{};
  ensure(cublasLtMatmulPreferenceInit(&preference), kDescribing);
  const auto set = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    ensure(cublasLtMatmulPreferenceSetAttribute(&preference, attribute, &value, sizeof(value)),
           kDescribing);
  };
  set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace_bytes);
  // The other schemes round partial sums to 16 bits.
  set(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(op.w.values));
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(op.x.values));
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment_of(op.out));
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment_of(op.out));
  return preference;
}

// 8-bit operands without scales give their raw sums.
void multiply(const Gemm& op, std::span<std::byte> workspace, const Launcher& launcher) {
  auto description = description_of(op);
  auto preference = preference_of(op, workspace.size());
  auto w = layout_of(op.w.values);
  auto x = layout_of(op.x.values);
  auto out = layout_of(op.out);

  cublasLtMatmulHeuristicResult_t choice{};
  int found = 0;
  ensure(cublasLtMatmulAlgoGetHeuristic(launcher.blas(), &description, &w, &x, &out, &out,
                                        &preference, 1, &choice, &found),
         "choosing a kernel");
  if (found == 0) ensure(CUBLAS_STATUS_NOT_SUPPORTED, "choosing a kernel");

  // Both are of the type of the sums.
  const std::int32_t one = sums_integers(op) ? 1 : std::bit_cast<std::int32_t>(1.F);
  const std::int32_t zero = 0;
  ensure(cublasLtMatmul(launcher.blas(), &description, &one, op.w.values.data, &w, op.x.values.data,
                        &x, &zero, op.out.data, &out, op.out.data, &out, &choice.algo,
                        workspace.data(), workspace.size(), launcher.stream()),
         "multiplying matrices");
}

}  // namespace

void run_blas(const Gemm& op, const Launcher& launcher) {
  multiply(op, launcher.scratch(), launcher);
}

void run_blas_then_scale(const Gemm& op, const Launcher& launcher) {
  static_assert(kSumsBytes < Launcher::kScratchBytes);
  void* sums = launcher.scratch().data();
  const DType dtype = op.x.values.dtype == DType::kI8 ? DType::kI32 : DType::kF32;
  const int step = rows_per_pass(op);
  for (int first = 0; first < op.out.rows; first += step) {
    const Range rows{first, std::min(first + step, op.out.rows)};
    Gemm part = op;
    part.x = op.x.slice(rows);
    part.out = op.out.slice_rows(rows);
    multiply({.x = {part.x.values},
              .w = {op.w.values},
              .out = Matrix::dense(sums, dtype, rows.size(), op.out.cols),
              .sm_budget = op.sm_budget},
             launcher.scratch().subspan(kSumsBytes), launcher);
    run_scale_sums(part, sums, launcher);
  }
}

}  // namespace weft::cuda
