#include "weft/kernels/cuda/ordered_sum.h"
#include "weft/kernels/cuda/packet_sum.cuh"

namespace weft::cuda {
namespace {

constexpr int kThreads = 256;

template <typename Element>
__global__ void ordered_sum(const Matrix terms, const Line<Element> out) {
  await_previous_kernel();
  const int place = blockIdx.x * kThreads + threadIdx.x;
  if (place * out.kElements >= out.size) return;
  PacketSum<Element> sum;
#pragma unroll 4
  for (int rank = 0; rank < terms.rows; ++rank) sum.add(row_of<Element>(terms, rank)[place]);
  out.store(place, sum.rounded());
}

}  // namespace

void sum_in_order(const Matrix& terms, const Matrix& out, const Launcher& launcher) {
  if (out.cols == 0) return;
  const auto sum = [&]<typename Element>(Element) {
    const Line<Element> line{static_cast<Element*>(out.data), out.cols};
    launch("adding in rank order", ordered_sum<Element>,
           {.blocks = dim3(ceil_div(out.cols, kThreads * line.kElements)), .threads = kThreads},
           launcher, terms, line);
  };
  if (out.dtype == DType::kF32) return sum(float{});
  with_half_type(Checker("ordered sum"), out.dtype, sum);
}

}  // namespace weft::cuda
