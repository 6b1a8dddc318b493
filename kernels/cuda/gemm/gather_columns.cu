// Brings the columns of x into the order of packed weights that have one.
#include "weft/kernels/cuda/gemm/kernels.h"
#include "weft/kernels/cuda/packet.cuh"

namespace weft::cuda {
namespace {

constexpr int kThreads = 128;
// A thread keeps the order of its packet for this many rows.
constexpr int kBlockRows = 4;

__global__ void __launch_bounds__(kThreads)
    gather_columns(const Matrix x, const PackedWeights w, const Matrix out) {
  admit_next_kernel();
  const int packet = blockIdx.y * kThreads + threadIdx.x;
  int inputs[kPacketSize];
#pragma unroll
  for (int i = 0; i < kPacketSize; ++i) inputs[i] = w.input_of(packet * kPacketSize + i);
  await_previous_kernel();
  if (packet * kPacketSize >= out.cols) return;

  // All loads come before the first store, which might alias them for all the compiler knows.
  const int first_row = blockIdx.x * kBlockRows;
  Packet packets[kBlockRows];
#pragma unroll
  for (int r = 0; r < kBlockRows; ++r) {
    const auto* from = row_of<std::uint16_t, std::uint16_t>(x, min(first_row + r, x.rows - 1));
    auto* to = reinterpret_cast<std::uint16_t*>(&packets[r]);
#pragma unroll
    for (int i = 0; i < kPacketSize; ++i) to[i] = inputs[i] >= 0 ? from[inputs[i]] : 0;
  }
#pragma unroll
  for (int r = 0; r < kBlockRows; ++r) {
    if (first_row + r < x.rows) row_of<std::uint16_t>(out, first_row + r)[packet] = packets[r];
  }
}

}  // namespace

void run_gather_columns(const Matrix& x, const PackedWeights& w, const Matrix& out,
                        const Launcher& launcher) {
  const dim3 blocks(ceil_div(x.rows, kBlockRows), ceil_div(out.cols, kThreads * kPacketSize));
  launch("gathering columns", gather_columns, {.blocks = blocks, .threads = kThreads}, launcher, x,
         w, out);
}

}  // namespace weft::cuda
