#include "weft/kernels/cuda/gemm/plan.h"

#include <algorithm>

namespace weft::cuda {
namespace {

// On an H100 with the shapes of Llama-3.1-8B, the streaming kernel was the faster one at these row
// counts and the slower one at twice as many.
constexpr int kMaxStreamedByteRows = 16;
constexpr int kMaxStreamedHalfRows = 8;

constexpr int kFp8Run = 512;

// What an H100's L2 keeps while another operand streams through: each half of its 50 MB holds a
// copy of what all SMs read.
constexpr std::int64_t kCachedBytes = 20 << 20;
constexpr int kMaxSwizzle = 8;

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

// The bytes that come from memory if clusters go along the columns in bands of so many rows. At the
// power limit, which long GEMMs reach, they cost time even while the tensor cores stay fed.
std::int64_t traffic(const Gemm& op, Tile tile, int clusters, int band) {
  const int cluster_rows = ceil_div(op.out.rows, tile.rows * tile.cluster_size);
  const int tile_cols = ceil_div(op.out.cols, tile.cols);
  const std::int64_t x_bytes = op.x.values.bytes();
  const std::int64_t w_bytes = op.w.values.bytes();
  const int waves_per_band = ceil_div(band * tile_cols, clusters);
  const int sweeps = std::min(cluster_rows / band, ceil_div(cluster_rows * tile_cols, clusters));
  return x_bytes * (x_bytes / cluster_rows * band <= kCachedBytes ? 1 : waves_per_band) +
         w_bytes * (w_bytes <= kCachedBytes ? 1 : sweeps);
}

// CUTLASS pads both sides to whole bands and computes the padding, so a swizzle must fit. Going
// down the rows first is one band of all rows, which always does.
Tiling with_least_traffic(const Gemm& op, Tiling tiling) {
  const Tile tile = tiling.tile;
  const int cluster_rows = ceil_div(op.out.rows, tile.rows * tile.cluster_size);
  const int tile_cols = ceil_div(op.out.cols, tile.cols);
  const auto cost = [&](int band) {
    return traffic(op, tile, tiling.sm_count / tile.cluster_size, band);
  };
  for (int band = 2; band <= kMaxSwizzle; band *= 2) {
    const bool fits = cluster_rows % band == 0 && tile_cols % band == 0;
    if (fits && cost(band) < cost(tiling.swizzle)) tiling.swizzle = band;
  }
  tiling.rows_first = cost(cluster_rows) < cost(tiling.swizzle);
  if (tiling.rows_first) tiling.swizzle = 1;
  return tiling;
}

}  // namespace

GemmKernel pick_kernel(const Gemm& op, bool on_hopper) {
  using enum GemmKernel;
  const bool quantized = op.x.quantized();
  const bool fp8 = op.x.values.dtype == DType::kF8;
  if (op.x.has_groups() || op.out.dtype == DType::kI32 || (fp8 && !on_hopper)) return kPanels;
  if (op.x.zeros != nullptr) {
    const bool many = op.out.rows > kLargeTile.rows && op.x.values.cols > 0;
    return on_hopper && many && writes_packets(op) ? kTiled : kPanels;
  }
  const int few_rows = quantized ? kMaxStreamedByteRows : kMaxStreamedHalfRows;
  if (op.x.values.cols == 0 || op.out.rows <= few_rows) return kStreaming;
  const bool own = op.engine == GemmEngine::kAuto ? quantized : op.engine == GemmEngine::kOwn;
  if (!own || (!on_hopper && !quantized)) return pick_blas(op);
  if (!on_hopper) return kPanels;
  return writes_packets(op) ? kTiled : kStreaming;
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
  if (op.x.quantized() && op.x.zeros == nullptr && (little_work || clusters == 0)) {
    return {.tile = kSmallTile, .rows_first = true, .sm_count = sm_count, .fp8_run = kFp8Run};
  }

  return with_least_traffic(op, {.tile = kLargeTile,
                                 .sm_count = std::max(clusters, 1) * kLargeTile.cluster_size,
                                 .fp8_run = kFp8Run});
}

}  // namespace weft::cuda
