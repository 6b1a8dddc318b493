// The product of few rows, which takes as long as reading the weights. A block owns a few weight
// rows and streams them through a ring in shared memory, which it fills while the kernels before it
// still run. Its warps split K, so a narrow matrix has enough loads in flight as well.
#include <algorithm>

#include "weft/kernels/cuda/clock.cuh"
#include "weft/kernels/cuda/early_loads.h"
#include "weft/kernels/cuda/elements.cuh"
#include "weft/kernels/cuda/gemm/kernels.h"
#include "weft/kernels/cuda/launch.cuh"
#include "weft/kernels/cuda/mma.cuh"
#include "weft/kernels/cuda/ptx.cuh"

namespace weft::cuda {
namespace {

constexpr int kWarps = 8;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kMmaCols = 16;
// The part of a row in one stage. A warp copies it at once, and multiplies an eighth of it.
constexpr int kSliceBytes = kWarpSize * kChunkBytes;

// The weight rows, and so the output columns, of one block: 128 blocks at N = 4096.
constexpr int kBlockCols = 32;
constexpr int kBlocksPerSm = 2;

// These three are the best of a sweep on an H100, over whole layers of Llama-3.1-8B in 8 and 16
// bits. Slices past the ring that a waiting block brings into L2. More would delay its start.
constexpr int kPrefetchedSlices = 2;
// The next kernel is admitted so many steps before the end, which is as long as the next product
// takes to begin its loads. Were they sooner, they would only delay this one's, and memory would
// idle through the small kernels in between.
constexpr int kAdmittingSteps = 13;
// With fewer slices a shorter ring serves as well, and fits beside a block of decode attention.
constexpr int kLongRingSlices = 12;

// The blocks that start under the kernel before.
struct EarlyBlocks {
  int count = 0;
  int period_ns = 0;  // Between their slices.
};

// Where a chunk of a row lies in a stage, which holds the weights and then x. Odd rows swap the
// halves of every 128 bytes, since eight lanes read 64 bytes of two adjacent rows at once.
__device__ int offset_of(int row, int chunk) {
  return row * kSliceBytes + (chunk ^ (row % 2 * 4)) * kChunkBytes;
}

// A lane's chunk of each slice in turn. Blocks begin at different slices, so that they do not all
// ask for the same part of x.
class Chunks {
 public:
  __device__ explicit Chunks(int row_bytes)
      : row_bytes_(row_bytes),
        span_(round_up(row_bytes, kSliceBytes)),
        byte_(held(blockIdx.x % max(slices(), 1) * kSliceBytes + lane_index() * kChunkBytes)) {}

  __device__ int slices() const { return span_ / kSliceBytes; }
  __device__ bool present() const { return byte_ < row_bytes_; }
  __device__ unsigned byte() const { return present() ? byte_ : 0; }
  __device__ int bytes_in_slice() const { return min(row_bytes_ - byte_, kSliceBytes); }

  __device__ void advance() {
    byte_ += kSliceBytes;
    if (byte_ >= span_) byte_ -= span_;
  }

 private:
  int row_bytes_;
  int span_;
  int byte_;
};

// The rows of an operand that a warp copies: every eighth of its block's. The last row stands in
// for those that do not exist.
template <typename T, int kBlockRows>
struct WarpRows {
  static constexpr int kCount = kBlockRows / kWarps;

  __device__ WarpRows(const Matrix& matrix, int first_row) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const int row = min(first_row + i * kWarps + warp_index(), matrix.rows - 1);
      starts[i] = held(static_cast<const char*>(matrix.data) + row * matrix.stride * sizeof(T));
    }
  }

  const char* starts[kCount];
};

// One warp's share of a block's sums, in the layout of mma.
template <typename T, int kMaxRows>
class PartialSums {
 public:
  // A sum does not care for the order of K, so each lane takes 16 adjacent bytes of both operands
  // rather than the scattered words that mma assigns to it.
  __device__ explicit PartialSums(int rows) : rows_(rows) {
    const int chunk = warp_index() * 4 + member();
    w_ = held(offset_of(group(), chunk));
#pragma unroll
    for (int r = 0; r < kRowTiles; ++r) {
      x_[r] = held(offset_of(kBlockCols + min(r * kMmaRows + group(), rows - 1), chunk));
    }
  }

  __device__ void add(std::uint32_t stage) {
    uint4 x[kRowTiles];
#pragma unroll
    for (int r = 0; r < kRowTiles; ++r) x[r] = load_chunk(stage + x_[r]);
#pragma unroll
    for (int c = 0; c < kColTiles; ++c) {
      const uint4 upper = load_chunk(stage + w_ + c * kMmaCols * kSliceBytes);
      const uint4 lower = load_chunk(stage + w_ + (c * kMmaCols + 8) * kSliceBytes);
#pragma unroll
      for (int r = 0; r < kRowTiles; ++r) {
        mma<T>(sums_[c][r], {upper.x, lower.x, upper.y, lower.y}, {x[r].x, x[r].y});
        mma<T>(sums_[c][r], {upper.z, lower.z, upper.w, lower.w}, {x[r].z, x[r].w});
      }
    }
  }

  __device__ void publish(SumOf<T>* shared) const {
#pragma unroll
    for (int c = 0; c < kColTiles; ++c) {
#pragma unroll
      for (int i = 0; i < kRowTiles * 4; ++i) {
        const int row = i / 4 * kMmaRows + member() * 2 + i % 2;
        const int col = c * kMmaCols + group() + i % 4 / 2 * 8;
        if (row < rows_) shared[index_of(row, warp_index(), col)] = sums_[c][i / 4][i % 4];
      }
    }
  }

  // Of what all warps have published.
  __device__ static float total(const SumOf<T>* shared, int row, int col) {
    SumOf<T> sum = 0;
#pragma unroll
    for (int from = 0; from < kWarps; ++from) sum += shared[index_of(row, from, col)];
    return static_cast<float>(sum);
  }

 private:
  static constexpr int kColTiles = kBlockCols / kMmaCols;
  static constexpr int kRowTiles = kMaxRows / kMmaRows;

  __device__ static int group() { return lane_index() / 4; }
  __device__ static int member() { return lane_index() % 4; }
  __device__ static int index_of(int row, int from_warp, int col) {
    return (row * kWarps + from_warp) * kBlockCols + col;
  }

  SumOf<T> sums_[kColTiles][kRowTiles][4] = {};
  int rows_;
  int w_;
  int x_[kRowTiles];
};

template <typename T, int kMaxRows, int kStages>
__global__ void __launch_bounds__(kThreads, kBlocksPerSm)
    streaming_gemm(const __grid_constant__ Gemm op, const EarlyBlocks early_blocks) {
  constexpr bool kScaled = sizeof(T) == 1;
  constexpr int kPassBytes = kWarps * kSliceBytes;
  extern __shared__ __align__(128) uint4 memory[];
  const int first_row = blockIdx.y * kMaxRows;
  const int first_col = blockIdx.x * kBlockCols;
  const int rows = min(kMaxRows, op.out.rows - first_row);
  const WarpRows<T, kBlockCols> w(op.w.values, first_col);
  const WarpRows<T, kMaxRows> x(op.x.values, first_row);
  const int own_rows = held(ceil_div(rows - warp_index(), kWarps));
  PartialSums<T, kMaxRows> sums(rows);
  const std::uint32_t ring = shared_address(memory);
  const int stage_bytes = (kBlockCols + rows) * kSliceBytes;
  const int own_chunk = held(offset_of(warp_index(), lane_index()));
  const auto fetch_w = [&](const Chunks& chunks, std::uint32_t stage) {
    const std::uint32_t to = held(stage + own_chunk);
#pragma unroll
    for (int i = 0; i < w.kCount; ++i) {
      stream_chunk_async(to + i * kPassBytes, w.starts[i] + chunks.byte(), chunks.present());
    }
  };

  Chunks chunks(op.w.values.cols * sizeof(T));
  const int slices = chunks.slices();
  const bool early = blockIdx.y == 0 && blockIdx.x < early_blocks.count;
  const int early_slices = min(slices, kStages + (early ? kPrefetchedSlices : 0));
  if (slices < kAdmittingSteps && gridDim.x == early_blocks.count) admit_next_kernel();
  Metronome metronome(early ? early_blocks.period_ns : 0);
  Chunks ahead = chunks;
#pragma unroll 1
  for (int slice = 0; slice < early_slices; ++slice, ahead.advance()) {
    if (slice > 0) metronome.await_beat();
    if (slice < kStages) {
      fetch_w(ahead, ring + slice * stage_bytes);
    } else if (lane_index() == 0) {
#pragma unroll
      for (const char* start : w.starts)
        prefetch_once(start + ahead.byte(), ahead.bytes_in_slice());
    }
  }

  const auto fetch_x = [&](std::uint32_t stage) {
#pragma unroll
    for (int i = 0; i < x.kCount; ++i) {
      if (i >= own_rows) break;
      copy_chunk_async(stage + own_chunk + (w.kCount + i) * kPassBytes, x.starts[i] + chunks.byte(),
                       chunks.present());
    }
    chunks.advance();
  };
  // A warp finishes the rows that it copies, and a lane one column of them.
  const int col = min(first_col + lane_index(), op.out.cols - 1);
  const float w_scale = kScaled ? op.w.scales[col] : 1;

  await_previous_kernel();
#pragma unroll
  for (int slice = 0; slice < kStages; ++slice) {
    if (slice < slices) fetch_x(ring + slice * stage_bytes);
    commit_copies();
  }
  // Loaded now, so that the end waits for nothing.
  float x_scales[x.kCount];
#pragma unroll
  for (int i = 0; i < x.kCount; ++i) {
    x_scales[i] = kScaled && i < own_rows ? op.x.scales[first_row + i * kWarps + warp_index()] : 1;
  }
  const float bias = op.bias.data != nullptr ? load_float(op.bias, 0, col) : 0;

  const int admitting_step = max(slices - kAdmittingSteps, 0);
  // Each step refills the stage of the step before, which the barrier shows to be free.
  std::uint32_t stage = ring;
  std::uint32_t free = ring;
#pragma unroll 1
  for (int step = 0; step < slices; ++step) {
    if (step == admitting_step) admit_next_kernel();
    await_copies<kStages - 2>();
    __syncthreads();
    if (step > 0) {
      if (step + kStages - 1 < slices) {
        fetch_w(chunks, free);
        fetch_x(free);
      }
      commit_copies();
    }
    sums.add(stage);
    free = stage;
    stage = stage == ring + (kStages - 1) * stage_bytes ? ring : stage + stage_bytes;
  }

  static_assert(kWarps * kBlockCols * sizeof(SumOf<T>) <= kStages * kSliceBytes,
                "the partial sums take the place of the ring");
  auto* published = reinterpret_cast<SumOf<T>*>(memory);
  __syncthreads();
  sums.publish(published);
  __syncthreads();
  if (first_col + lane_index() >= op.out.cols) return;
#pragma unroll
  for (int i = 0; i < x.kCount; ++i) {
    if (i >= own_rows) break;
    const int row = i * kWarps + warp_index();
    // Rounded as in the tiled kernel, so an int8 row's result does not depend on its batch.
    const float value = fmaf(x_scales[i], w_scale * sums.total(published, row, lane_index()), bias);
    store_float(op.out, first_row + row, col, value);
  }
}

EarlyBlocks early_blocks_of(const Gemm& op, const DeviceLimits& limits) {
  if (!limits.is_hopper()) return {};
  const int count = std::min(ceil_div(op.out.cols, kBlockCols), kBlocksPerSm * limits.sm_count);
  return {count, early_load_period_ns(count * kBlockCols * kSliceBytes)};
}

template <typename T, int kMaxRows, int kStages>
void launch_blocks(const Gemm& op, const Launcher& launcher) {
  const int rows = std::min(op.out.rows, kMaxRows);
  launch("multiplying few rows", streaming_gemm<T, kMaxRows, kStages>,
         {.blocks = dim3(ceil_div(op.out.cols, kBlockCols), ceil_div(op.out.rows, kMaxRows)),
          .threads = kThreads,
          .shared_bytes = kStages * (kBlockCols + rows) * kSliceBytes,
          .most_shared_bytes = kStages * (kBlockCols + kMaxRows) * kSliceBytes},
         launcher, op, early_blocks_of(op, launcher.limits()));
}

// The longest rings that let two blocks share an SM, so that one product fills its ring while the
// one before it ends. On an H100, a chain of Llama-3.1-8B layers read 3.0 TB/s so, and 2.7 TB/s
// with one block to an SM.
template <typename T>
void launch_for_rows(const Gemm& op, const Launcher& launcher) {
  const bool roomy = launcher.limits().is_hopper();
  const bool deep = op.w.values.row_bytes() >= kLongRingSlices * kSliceBytes;
  if (roomy && deep && op.out.rows <= 4) return launch_blocks<T, 8, 6>(op, launcher);
  if (roomy && op.out.rows <= 8) return launch_blocks<T, 8, 5>(op, launcher);
  if (op.out.rows <= 8) return launch_blocks<T, 8, 4>(op, launcher);
  if (op.out.rows <= 16) return launch_blocks<T, 16, 4>(op, launcher);
  launch_blocks<T, 32, 3>(op, launcher);
}

}  // namespace

void run_streaming(const Gemm& op, const Launcher& launcher) {
  const DType dtype = op.x.values.dtype;
  if (dtype == DType::kI8) return launch_for_rows<std::int8_t>(op, launcher);
  if (dtype == DType::kF8) return launch_for_rows<__nv_fp8_e4m3>(op, launcher);
  with_half_type(Checker("gemm"), dtype,
                 [&](auto half) { launch_for_rows<decltype(half)>(op, launcher); });
}

}  // namespace weft::cuda
