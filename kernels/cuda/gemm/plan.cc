#include "weft/kernels/cuda/gemm/plan.h"

#include <algorithm>

namespace weft::cuda {
namespace {

// On an H100 with the shapes of Llama-3.1-8B, the streaming kernel was the faster one at these row
// counts and the slower one at twice as many.
constexpr int kMaxStreamedInt8Rows = 16;
constexpr int kMaxStreamedHalfRows = 8;

// Whether every row starts and ends on 16 bytes.
bool aligned(const Matrix& matrix) {
  const auto address = reinterpret_cast<std::uintptr_t>(matrix.data);
  return (address | matrix.stride * size_of(matrix.dtype) | matrix.row_bytes()) % 16 == 0;
}

}  // namespace

GemmKernel pick_kernel(const Gemm& op) {
  using enum GemmKernel;
  if (op.x.values.cols == 0) return kStreaming;
  if (op.x.quantized()) {
    const bool tileable = op.out.dtype != DType::kF32 && aligned(op.out);
    return op.out.rows > kMaxStreamedInt8Rows && tileable ? kTiled : kStreaming;
  }
  // cuBLASLt cannot be told the alignment of a bias, and is less exact in adding one to unaligned
  // rows.
  const bool bias_fits = !op.bias.present() || (aligned(op.bias) && aligned(op.out));
  return op.out.rows > kMaxStreamedHalfRows && bias_fits ? kBlas : kStreaming;
}

Tiling pick_tiling(const Gemm& op, int device_sm_count) {
  const int sm_count = op.sm_budget > 0 ? std::min(op.sm_budget, device_sm_count) : device_sm_count;
  const int clusters = sm_count / kLargeTile.cluster_size;
  const int rows = op.out.rows;

  // Large tiles pay once there are rows for both blocks of a cluster, and small ones would not all
  // run at once.
  const int small_tiles = ceil_div(rows, kSmallTile.rows) * ceil_div(op.out.cols, kSmallTile.cols);
  if (rows <= kLargeTile.rows || small_tiles <= sm_count || clusters == 0) {
    return {.tile = kSmallTile, .rows_first = true, .sm_count = sm_count};
  }

  // Where one row of tiles outlasts a wave, a band of two reads the weights half as often: 7%
  // faster at 4096 x 28672 x 4096 on an H100. CUTLASS pads both sides to whole bands and computes
  // the padding, so the band must fit.
  const int cluster_rows = ceil_div(rows, kLargeTile.rows * kLargeTile.cluster_size);
  const int tile_cols = ceil_div(op.out.cols, kLargeTile.cols);
  const bool banded = tile_cols > clusters && cluster_rows % 2 == 0 && tile_cols % 2 == 0;
  return {.tile = kLargeTile,
          .swizzle = banded ? 2 : 1,
          .sm_count = clusters * kLargeTile.cluster_size};
}

}  // namespace weft::cuda
