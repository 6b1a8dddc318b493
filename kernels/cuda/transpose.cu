// Transposition through square tiles in shared memory, so that reads and writes both go along rows.
#include "weft/kernels/cuda/hold_back.h"
#include "weft/kernels/cuda/launch.cuh"
#include "weft/kernels/cuda/ops.h"

namespace weft::cuda {
namespace {

constexpr int kSide = 64;
constexpr int kThreads = 256;
constexpr int kRowsAtOnce = kThreads / kSide;

template <typename T>
__global__ void __launch_bounds__(kThreads) transpose(const Transpose op) {
  // A word of padding spreads each column over the banks.
  __shared__ T tile[kSide][kSide + 4 / sizeof(T)];
  const int tiles_across = ceil_div(op.x.cols, kSide);
  const int first_row = blockIdx.x / tiles_across * kSide;
  const int first_col = blockIdx.x % tiles_across * kSide;
  const int rows = op.x.rows - first_row;
  const int cols = op.x.cols - first_col;
  const T* from = static_cast<const T*>(op.x.data) + first_row * op.x.stride + first_col;
  T* to = static_cast<T*>(op.out.data) + first_col * op.out.stride + first_row;
  const int along = threadIdx.x % kSide;

  await_previous_kernel();
#pragma unroll
  for (int first = 0; first < kSide; first += kRowsAtOnce) {
    const int row = first + threadIdx.x / kSide;
    tile[row][along] = row < rows && along < cols ? from[row * op.x.stride + along] : T{};
  }
  __syncthreads();
#pragma unroll
  for (int first = 0; first < kSide; first += kRowsAtOnce) {
    const int col = first + threadIdx.x / kSide;
    if (col < cols && along < rows) to[col * op.out.stride + along] = tile[along][col];
  }
}

}  // namespace

void run(const Transpose& op, Launcher& launcher) {
  if (op.x.bytes() == 0) return;
  const int bytes = size_of(op.x.dtype);
  const auto kernel = bytes == 1   ? transpose<std::uint8_t>
                      : bytes == 2 ? transpose<std::uint16_t>
                                   : transpose<std::uint32_t>;
  const unsigned tiles = ceil_div(op.x.rows, kSide) * ceil_div(op.x.cols, kSide);
  launch("launching Transpose", kernel, {.blocks = tiles, .threads = kThreads}, launcher, op);
  hold_back(launcher);
}

}  // namespace weft::cuda
