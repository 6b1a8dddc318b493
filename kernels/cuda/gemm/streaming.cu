// The product of few rows, which takes as long as reading the weights. A block owns a few weight
// rows and streams them through a ring in shared memory, which it fills while the kernels before it
// still run. Its warps split K, so a narrow matrix has enough loads in flight as well.
#include <algorithm>

#include "weft/kernels/cuda/async_copy.cuh"
#include "weft/kernels/cuda/elements.cuh"
#include "weft/kernels/cuda/gemm/kernels.h"
#include "weft/kernels/cuda/gemm/mma.cuh"
#include "weft/kernels/cuda/launch.cuh"

namespace weft::cuda {
namespace {

constexpr int kWarps = 8;
constexpr int kThreads = kWarps * 32;
constexpr int kMmaCols = 16;
// The part of a row in one stage. A warp copies it at once, and multiplies an eighth of it.
constexpr int kPieces = 32;
constexpr int kSliceBytes = kPieces * sizeof(uint4);

// The weight rows, and so the output columns, of one block: 128 blocks at N = 4096.
constexpr int kBlockCols = 32;

// Where a piece of a row lies in a stage. Odd rows swap the halves of every 128 bytes, since eight
// lanes read 64 bytes of two adjacent rows at once.
__device__ int place_of(int row, int piece) {
  return row * kPieces + (piece ^ (row % 2 * 4));
}

enum class Reuse : std::uint8_t { kNone, kByOtherBlocks };

// The rows of an operand that one block reads.
template <typename T, int kMaxRows, Reuse kReuse>
class Panel {
 public:
  __device__ Panel(const Matrix& matrix, int first_row)
      : stride_(matrix.stride * sizeof(T)),
        data_(static_cast<const char*>(matrix.data) + first_row * stride_),
        row_bytes_(matrix.cols * sizeof(T)),
        rows_(min(kMaxRows, matrix.rows - first_row)),
        first_slice_(blockIdx.x % max(slices(), 1)) {}

  __device__ int rows() const { return rows_; }
  __device__ int slices() const { return ceil_div(row_bytes_, kSliceBytes); }

  // Starts to copy one slice of each row, with zeros past their end.
  __device__ void fetch(int step, uint4* stage) const {
    if (step >= slices()) return;
    const int slice = first_slice_ + step - (first_slice_ + step < slices() ? 0 : slices());
    const int piece = threadIdx.x % kPieces;
    const int offset = slice * kSliceBytes + piece * sizeof(uint4);
    const bool past_end = offset >= row_bytes_;
#pragma unroll
    for (int first = 0; first < kMaxRows; first += kWarps) {
      const int row = first + threadIdx.x / kPieces;
      if (row >= rows_) break;
      const unsigned to = __cvta_generic_to_shared(stage + place_of(row, piece));
      const char* from = data_ + row * stride_ + (past_end ? 0 : offset);
      if constexpr (kReuse == Reuse::kNone) {
        stream_chunk_async(to, from, !past_end);
      } else {
        copy_chunk_async(to, from, !past_end);
      }
    }
  }

 private:
  std::int64_t stride_;
  const char* data_;
  int row_bytes_;
  int rows_;
  int first_slice_;  // Differs between blocks, so that they do not all ask for the same part of x.
};

// One warp's share of a block's sums, in the layout of mma.
template <typename T, int kMaxRows>
class PartialSums {
 public:
  __device__ explicit PartialSums(int rows) : rows_(rows) {}

  // A sum does not care for the order of K, so each lane takes 16 adjacent bytes of both operands
  // rather than the scattered words that mma assigns to it.
  __device__ void add(const uint4* w, const uint4* x) {
    const int piece = warp() * 4 + member();
#pragma unroll
    for (int c = 0; c < kColTiles; ++c) {
      const uint4 upper = w[place_of(c * kMmaCols + group(), piece)];
      const uint4 lower = w[place_of(c * kMmaCols + group() + 8, piece)];
#pragma unroll
      for (int r = 0; r < kRowTiles; ++r) {
        const uint4 row = x[place_of(min(r * kMmaRows + group(), rows_ - 1), piece)];
        mma<T>(sums_[c][r], {upper.x, lower.x, upper.y, lower.y}, {row.x, row.y});
        mma<T>(sums_[c][r], {upper.z, lower.z, upper.w, lower.w}, {row.z, row.w});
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
        if (row < rows_) shared[index_of(row, warp(), col)] = sums_[c][i / 4][i % 4];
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

  __device__ static int warp() { return threadIdx.x / 32; }
  __device__ static int group() { return threadIdx.x % 32 / 4; }
  __device__ static int member() { return threadIdx.x % 4; }
  __device__ static int index_of(int row, int from_warp, int col) {
    return (row * kWarps + from_warp) * kBlockCols + col;
  }

  SumOf<T> sums_[kColTiles][kRowTiles][4] = {};
  int rows_;
};

template <typename T, int kMaxRows, int kStages>
__global__ void __launch_bounds__(kThreads) streaming_gemm(const __grid_constant__ Gemm op) {
  constexpr bool kScaled = sizeof(T) == 1;
  extern __shared__ __align__(128) uint4 ring[];
  __shared__ float x_scales[kMaxRows];
  const int first_row = blockIdx.y * kMaxRows;
  const int first_col = blockIdx.x * kBlockCols;
  const Panel<T, kBlockCols, Reuse::kNone> w(op.w.values, first_col);
  const Panel<T, kMaxRows, Reuse::kByOtherBlocks> x(op.x.values, first_row);
  const auto w_stage = [&](int stage) { return ring + stage * kBlockCols * kPieces; };
  const auto x_stage = [&](int stage) { return w_stage(kStages) + stage * x.rows() * kPieces; };

  admit_next_kernel();
#pragma unroll
  for (int stage = 0; stage < kStages; ++stage) w.fetch(stage, w_stage(stage));
  await_previous_kernel();
#pragma unroll
  for (int stage = 0; stage < kStages; ++stage) {
    x.fetch(stage, x_stage(stage));
    commit_copies();
  }

  // What the thread needs to finish its column, loaded now so that the end waits for nothing.
  const int col = threadIdx.x % kBlockCols;
  const int out_col = first_col + min(col, w.rows() - 1);
  const float w_scale = kScaled ? op.w.scales[out_col] : 1;
  const float x_scale =
      kScaled && threadIdx.x < x.rows() ? op.x.scales[first_row + threadIdx.x] : 1;
  const float bias = op.bias.data != nullptr ? load_float(op.bias, 0, out_col) : 0;

  PartialSums<T, kMaxRows> sums(x.rows());
  for (int step = 0, stage = 0; step < w.slices(); ++step) {
    await_copies<kStages - 1>();
    __syncthreads();
    sums.add(w_stage(stage), x_stage(stage));
    __syncthreads();
    w.fetch(step + kStages, w_stage(stage));
    x.fetch(step + kStages, x_stage(stage));
    commit_copies();
    if (++stage == kStages) stage = 0;
  }

  static_assert(kWarps * kBlockCols * sizeof(SumOf<T>) <= kStages * kSliceBytes,
                "the partial sums take the place of the ring");
  auto* published = reinterpret_cast<SumOf<T>*>(ring);
  sums.publish(published);
  if (threadIdx.x < x.rows()) x_scales[threadIdx.x] = x_scale;
  __syncthreads();
  if (col >= w.rows()) return;
  for (int row = threadIdx.x / kBlockCols; row < x.rows(); row += kThreads / kBlockCols) {
    // Rounded as in the tiled kernel, so an int8 row's result does not depend on its batch.
    const float value = fmaf(x_scales[row], w_scale * sums.total(published, row, col), bias);
    store_float(op.out, first_row + row, out_col, value);
  }
}

template <typename T, int kMaxRows, int kStages>
void launch_blocks(const Gemm& op, const Launcher& launcher) {
  const int rows = std::min(op.out.rows, kMaxRows);
  launch("multiplying few rows", streaming_gemm<T, kMaxRows, kStages>,
         {.blocks = dim3(ceil_div(op.out.cols, kBlockCols), ceil_div(op.out.rows, kMaxRows)),
          .threads = kThreads,
          .shared_bytes = kStages * (kBlockCols + rows) * kSliceBytes,
          .most_shared_bytes = kStages * (kBlockCols + kMaxRows) * kSliceBytes},
         launcher, op);
}

// The longest rings that let two blocks share an SM, so that one product fills its ring while the
// one before it ends. On an H100, a chain of Llama-3.1-8B layers read 3.0 TB/s so, and 2.7 TB/s
// with one block to an SM.
template <typename T>
void launch_for_rows(const Gemm& op, const Launcher& launcher) {
  const bool roomy = launcher.limits().is_hopper();
  if (roomy && op.out.rows <= 4) return launch_blocks<T, 8, 6>(op, launcher);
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
