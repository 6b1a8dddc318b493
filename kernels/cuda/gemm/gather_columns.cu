// Brings the columns of x into the order of packed weights that have one.
#include <utility>

#include "weft/kernels/cuda/gemm/kernels.h"
#include "weft/kernels/cuda/packet.cuh"

namespace weft::cuda {
namespace {

constexpr int kThreads = 512;

// A block takes a row. If `staged`, it reads the row into shared memory first, where scattered
// reads are far cheaper than in the cache.
__global__ void __launch_bounds__(kThreads)
    gather_columns(const Matrix x, const PackedWeights w, const Matrix out, bool staged) {
  extern __shared__ Packet row[];
  admit_next_kernel();
  for (int col = threadIdx.x * kWarpSize; col < w.depth; col += kThreads * kWarpSize) {
    asm volatile("prefetch.global.L1 [%0];" ::"l"(w.order + col));
  }
  await_previous_kernel();

  const Packet* packets = row_of<std::uint16_t>(x, blockIdx.x);
  if (staged) {
#pragma unroll 4
    for (int i = threadIdx.x; i < x.cols / kPacketSize; i += kThreads) row[i] = packets[i];
    __syncthreads();
    packets = row;
  }
  const auto* from = reinterpret_cast<const std::uint16_t*>(packets);
  const auto pick = [&](int col) -> std::uint32_t {
    const int input = col < w.depth ? __ldg(w.order + col) : -1;
    return input >= 0 ? from[input] : 0;
  };
  // Pairs, so that a warp reads adjacent entries of the order.
  auto* to = row_of<std::uint16_t, std::uint32_t>(out, blockIdx.x);
  constexpr int kAtOnce = 4;
  for (int first = threadIdx.x; 2 * first < out.cols; first += kAtOnce * kThreads) {
    std::uint32_t pairs[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const int col = 2 * (first + i * kThreads);
      pairs[i] = pick(col) | pick(col + 1) << 16;
    }
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      if (2 * (first + i * kThreads) < out.cols) to[first + i * kThreads] = pairs[i];
    }
  }
}

}  // namespace

void run_gather_columns(const Matrix& x, const PackedWeights& w, const Matrix& out,
                        const Launcher& launcher) {
  const int most = launcher.limits().shared_bytes_per_block;
  const bool staged = std::cmp_less_equal(x.row_bytes(), most);
  launch("gathering columns", gather_columns,
         {.blocks = x.rows,
          .threads = kThreads,
          .shared_bytes = staged ? static_cast<int>(x.row_bytes()) : 0,
          .most_shared_bytes = most},
         launcher, x, w, out, staged);
}

}  // namespace weft::cuda
