// A thread block takes one page. Pinned host memory is read and written in place, which spares a
// swap the thousands of small transfers that the copy engines would need.
#include "weft/kernels/cuda/ops.h"
#include "weft/kernels/cuda/packet.cuh"

namespace weft::cuda {
namespace {

constexpr int kThreads = 256;

static_assert(sizeof(Packet) == kPageAlignment);

__global__ void copy_blocks(const CopyBlocks op) {
  admit_next_kernel();
  await_previous_kernel();
  const CopyBlocks::Copy copy = op.copies[blockIdx.x];
  const auto* from = reinterpret_cast<const Packet*>(copy.from.page(blockIdx.y));
  auto* to = reinterpret_cast<Packet*>(copy.to.page(blockIdx.y));
  for (int i = threadIdx.x; i < op.page_bytes / kPageAlignment; i += kThreads) to[i] = from[i];
}

}  // namespace

void run(const CopyBlocks& op, Launcher& launcher) {
  if (op.count == 0 || op.pages == 0 || op.page_bytes == 0) return;
  launch("launching CopyBlocks", copy_blocks,
         {.blocks = dim3(op.count, op.pages), .threads = kThreads}, launcher, op);
}

}  // namespace weft::cuda
