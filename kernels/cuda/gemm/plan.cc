#include "weft/kernels/cuda/gemm/plan.h"

#include <algorithm>

namespace weft::cuda {
namespace {

// Up to here the streaming kernel was as fast as the alternative or faster, on an H100 with the
// shapes of Llama-3.1-8B.
constexpr int kMaxStreamedInt8Rows = 32;
constexpr int kMaxStreamedHalfRows = 8;

bool starts_aligned(const Matrix& matrix) {
  return reinterpret_cast<std::uintptr_t>(matrix.data) % 16 == 0;
}

// The tiled kernel stores 16-bit values, eight at a time.
bool takes_tiles(const Matrix& out) {
  return size_of(out.dtype) == 2 && starts_aligned(out) && out.cols % 8 == 0 && out.stride % 8 == 0;
}

}  // namespace

GemmKernel pick_kernel(const Gemm& op) {
  using enum GemmKernel;
  if (op.x.values.cols == 0) return kStreaming;
  if (op.x.quantized()) {
    return op.out.rows > kMaxStreamedInt8Rows && takes_tiles(op.out) ? kTiled : kStreaming;
  }
  // cuBLASLt cannot be told the alignment of a bias.
  return op.out.rows > kMaxStreamedHalfRows && starts_aligned(op.bias) ? kBlas : kStreaming;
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
