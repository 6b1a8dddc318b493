#include "weft/kernels/cuda/gemm/plan.h"

namespace weft::cuda {
namespace {

// On an H100 with the shapes of Llama-3.1-8B, the streaming kernel is the faster one up to so many
// rows, and the slower one at twice as many. Before Hopper its rival for 8 bits is slower.
constexpr int kMaxStreamedRows = 8;
constexpr int kMaxStreamedByteRowsBeforeHopper = 16;

// Whether every row starts and ends on 16 bytes.
bool aligned(const Matrix& matrix) {
  const auto address = reinterpret_cast<std::uintptr_t>(matrix.data);
  return (address | matrix.stride * size_of(matrix.dtype) | matrix.row_bytes()) % 16 == 0;
}

bool aligned(const void* vector) {
  return reinterpret_cast<std::uintptr_t>(vector) % 16 == 0;
}

// What both of our epilogues for many 16-bit results ask.
bool writes_packets(const Gemm& op) {
  return op.out.dtype != DType::kF32 && aligned(op.out);
}

GemmKernel pick_blas(const Gemm& op) {
  using enum GemmKernel;
  // cuBLASLt cannot be told the alignment of a bias or of scales, and is less exact in adding a
  // bias to unaligned rows.
  const bool bias_fits = !op.bias.present() || (aligned(op.bias) && aligned(op.out));
  if (!op.x.quantized()) return bias_fits ? kBlas : kStreaming;
  if (!writes_packets(op)) return kStreaming;
  const bool scales_fit =
      op.x.values.dtype == DType::kF8 && aligned(op.x.scales) && aligned(op.w.scales);
  if (scales_fit && bias_fits) return kBlas;
  return rows_per_pass(op) > 0 ? kBlasThenScale : kStreaming;
}

}  // namespace

GemmKernel pick_kernel(const Gemm& op, const DeviceLimits& limits) {
  using enum GemmKernel;
  const bool on_hopper = limits.is_hopper();
  const bool quantized = op.x.quantized();
  const bool fp8 = op.x.values.dtype == DType::kF8;
  if (op.out.dtype == DType::kI32 || (fp8 && !on_hopper)) return kPanels;
  const bool tiles_store = writes_packets(op) || (!quantized && op.out.dtype == DType::kF32);
  const bool tiles_fit = on_hopper && op.x.values.cols > 0 && tiles_store;
  // Sums of int8 are exact, and the streaming kernel rounds them as the tiled one does.
  const bool kernels_agree = tiles_fit && op.x.values.dtype == DType::kI8;
  if (op.by_expert.present() || (limits.batch_invariant && !kernels_agree)) {
    return tiles_fit ? kTiled : kPanels;
  }
  if (op.x.has_groups()) return tiles_fit && op.out.rows > kMaxStreamedRows ? kTiled : kPanels;
  if (op.x.zeros != nullptr) return tiles_fit ? kTiled : kPanels;
  if (op.x.values.cols == 0) return kStreaming;
  if (op.engine == GemmEngine::kBlas && !limits.batch_invariant) return pick_blas(op);
  const bool panels = quantized && !on_hopper;
  if (op.out.rows <= (panels ? kMaxStreamedByteRowsBeforeHopper : kMaxStreamedRows)) {
    return kStreaming;
  }
  if (panels) return kPanels;
  if (tiles_fit) return kTiled;
  return !on_hopper || (op.engine == GemmEngine::kAuto && !quantized) ? pick_blas(op) : kStreaming;
}

bool fuses_gate(const GatedGemm& op, const DeviceLimits& limits) {
  const bool sigmoid = op.function == Activation::kSilu || op.function == Activation::kGeluTanh;
  // On its way to being quantized, the result could overflow float16 where gate and up do not.
  const bool in_range = !op.out.quantized() || op.product.out.dtype != DType::kF16;
  const GemmKernel kernel = pick_kernel(op.product, limits);
  // A gate apart from the product gets rounded inputs, so an invariant one is fused for few rows
  // too.
  const bool tiled =
      kernel == GemmKernel::kTiled || (limits.batch_invariant && kernel == GemmKernel::kStreaming);
  return sigmoid && in_range && tiled;
}

int rows_per_pass(const Gemm& op) {
  const int rows = kSumsBytes / static_cast<int>(sizeof(float)) / op.out.cols;
  constexpr int kUnit = 256;
  return rows < kUnit ? rows : rows / kUnit * kUnit;
}

}  // namespace weft::cuda
