// The second half of an 8-bit product whose scales cuBLASLt cannot apply.
#include "weft/kernels/cuda/gemm/kernels.h"
#include "weft/kernels/cuda/packet.cuh"

namespace weft::cuda {
namespace {

constexpr int kThreads = 128;
// A thread keeps the scales and biases of its packet for this many rows.
constexpr int kBlockRows = 8;

template <typename Sum>
struct alignas(sizeof(Packet)) Sums {
  Sum values[kPacketSize];
};

template <typename Sum, typename Half>
__global__ void __launch_bounds__(kThreads) scale_sums(const Gemm op, const Sums<Sum>* sums) {
  admit_next_kernel();
  await_previous_kernel();
  const int packets = op.out.cols / kPacketSize;
  const int packet = blockIdx.y * kThreads + threadIdx.x;
  if (packet >= packets) return;

  const auto* bias = static_cast<const Half*>(op.bias.data);
  Floats w_scales;
  Floats biases;
#pragma unroll
  for (int i = 0; i < kPacketSize; ++i) {
    w_scales[i] = op.w.scales[packet * kPacketSize + i];
    biases[i] = bias != nullptr ? static_cast<float>(bias[packet * kPacketSize + i]) : 0;
  }

  // All loads come before the first store, which might alias them for all the compiler knows.
  const int first_row = blockIdx.x * kBlockRows;
  Packet results[kBlockRows];
#pragma unroll
  for (int r = 0; r < kBlockRows; ++r) {
    const int row = min(first_row + r, op.out.rows - 1);
    const Sums<Sum> loaded = sums[row * packets + packet];
    const float x_scale = op.x.scales[row];
    // Rounded as in the tiled kernel, so an int8 result does not depend on the engine.
    const auto finish = [=](Sum sum, float w_scale, float shift) {
      return fmaf(x_scale, w_scale * static_cast<float>(sum), shift);
    };
    results[r] = narrow<Half>(map(finish, loaded.values, w_scales, biases));
  }
#pragma unroll
  for (int r = 0; r < kBlockRows; ++r) {
    if (first_row + r < op.out.rows) row_of<Half>(op.out, first_row + r)[packet] = results[r];
  }
}

template <typename Sum>
void launch_for(const Gemm& op, const void* sums, const Launcher& launcher) {
  const dim3 blocks(ceil_div(op.out.rows, kBlockRows),
                    ceil_div(op.out.cols, kThreads * kPacketSize));
  with_half_type(Checker("gemm"), op.out.dtype, [&]<typename Half>(Half) {
    launch("scaling sums", scale_sums<Sum, Half>, {.blocks = blocks, .threads = kThreads}, launcher,
           op, static_cast<const Sums<Sum>*>(sums));
  });
}

}  // namespace

void run_scale_sums(const Gemm& op, const void* sums, const Launcher& launcher) {
  if (op.x.values.dtype == DType::kI8) return launch_for<std::int32_t>(op, sums, launcher);
  launch_for<float>(op, sums, launcher);
}

}  // namespace weft::cuda
