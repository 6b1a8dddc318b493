#include "weft/kernels/cuda/gemm/plan.h"

#include <algorithm>

namespace weft::cuda {
namespace {

// On an H100 with the shapes of Llama-3.1-8B, the streaming kernel was the faster one at these row
// counts and the slower one at twice as many.
constexpr int kMaxStreamedByteRows = 16;
constexpr int kMaxStreamedHalfRows = 8;

constexpr int kFp8Run = 512;

// Whether every row starts and ends on 16 bytes.
bool aligned(const Matrix& matrix) {
  const auto address = reinterpret_cast<std::uintptr_t>(matrix.data);
  return (address | matrix.stride * size_of(matrix.dtype) | matrix.row_bytes()) % 16 == 0;
}

bool aligned(const void* vector) {
  return reinterpret_cast<std::uintptr_t>(vector) % 16 == 0;
}

// What both of our epilogues for many rows ask.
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

GemmKernel pick_kernel(const Gemm& op) {
  const bool quantized = op.x.quantized();
  const int few_rows = quantized ? kMaxStreamedByteRows : kMaxStreamedHalfRows;
  if (op.x.values.cols == 0 || op.out.rows <= few_rows) return GemmKernel::kStreaming;
  const bool own = op.engine == GemmEngine::kAuto ? quantized : op.engine == GemmEngine::kOwn;
  if (!own) return pick_blas(op);
  return writes_packets(op) ? GemmKernel::kTiled : GemmKernel::kStreaming;
}

int rows_per_pass(const Gemm& op) {
  const int rows = kSumsBytes / static_cast<int>(sizeof(float)) / op.out.cols;
  const int unit = kLargeTile.rows * kLargeTile.cluster_size;
  return rows < unit ? rows : rows / unit * unit;
}

Tiling pick_tiling(const Gemm& op, int device_sm_count) {
  const int sm_count = op.sm_budget > 0 ? std::min(op.sm_budget, device_sm_count) : device_sm_count;
  const int clusters = sm_count / kLargeTile.cluster_size;
  const int rows = op.out.rows;

  // Large tiles pay once there are rows for both blocks of a cluster, and small ones would not all
  // run at once.
  const int small_tiles = ceil_div(rows, kSmallTile.rows) * ceil_div(op.out.cols, kSmallTile.cols);
  const bool little_work = rows <= kLargeTile.rows || small_tiles <= sm_count;
  if (op.x.quantized() && (little_work || clusters == 0)) {
    return {.tile = kSmallTile, .rows_first = true, .sm_count = sm_count, .fp8_run = kFp8Run};
  }

  // Where one row of tiles outlasts a wave, a band of two reads the weights half as often: 7%
  // faster at 4096 x 28672 x 4096 on an H100. CUTLASS pads both sides to whole bands and computes
  // the padding, so the band must fit.
  const int cluster_rows = ceil_div(rows, kLargeTile.rows * kLargeTile.cluster_size);
  const int tile_cols = ceil_div(op.out.cols, kLargeTile.cols);
  const bool banded = tile_cols > clusters && cluster_rows % 2 == 0 && tile_cols % 2 == 0;
  return {.tile = kLargeTile,
          .swizzle = banded ? 2 : 1,
          .sm_count = std::max(clusters, 1) * kLargeTile.cluster_size,
          .fp8_run = kFp8Run};
}

}  // namespace weft::cuda
