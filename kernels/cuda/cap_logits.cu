#include "weft/kernels/cuda/launch.cuh"
#include "weft/kernels/cuda/ops.h"

namespace weft::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kPerThread = 4;

__global__ void cap_logits(const CapLogits op) {
  admit_next_kernel();
  await_previous_kernel();
  float* row = static_cast<float*>(op.logits.data) + blockIdx.x * op.logits.stride;
  const auto col_of = [](int i) -> int {
    return (blockIdx.y * kPerThread + i) * kThreads + threadIdx.x;
  };
  float logits[kPerThread];
#pragma unroll
  for (int i = 0; i < kPerThread; ++i) logits[i] = col_of(i) < op.logits.cols ? row[col_of(i)] : 0;
#pragma unroll
  for (int i = 0; i < kPerThread; ++i) {
    if (col_of(i) < op.logits.cols) row[col_of(i)] = op.cap * tanhf(logits[i] / op.cap);
  }
}

}  // namespace

void run(const CapLogits& op, Launcher& launcher) {
  if (op.logits.bytes() == 0) return;
  launch("launching CapLogits", cap_logits,
         {.blocks = dim3(op.logits.rows, ceil_div(op.logits.cols, kPerThread * kThreads)),
          .threads = kThreads},
         launcher, op);
}

}  // namespace weft::cuda
