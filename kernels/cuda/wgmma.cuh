// What the kernels share that feed wgmma from a ring in shared memory.
#pragma once

#include <cute/arch/mma_sm90_desc.hpp>
#include <cutlass/arch/barrier.h>

#include <cstdint>

#include "weft/kernels/cuda/async_copy.cuh"
#include "weft/kernels/cuda/lines.h"

namespace weft::cuda {

using Barrier = cutlass::arch::ClusterTransactionBarrier;

// As the copy engine's instructions take it.
__device__ inline std::uint64_t* word_of(Barrier& barrier) {
  return reinterpret_cast<std::uint64_t*>(&barrier);
}

// Where a step is in the ring.
struct Cursor {
  int index = 0;
  int lap = 0;  // Modulo 2.

  __device__ void advance(int stages) {
    if (++index < stages) return;
    index = 0;
    lap ^= 1;
  }
};

// An operand in swizzled lines, from `offset` bytes past `address` on. If it is transposed, the
// next line of the same row is `line_pitch` bytes further.
__device__ inline std::uint64_t describe_lines(std::uint32_t address, int offset,
                                               int line_pitch = 0) {
  cute::GmmaDescriptor descriptor;
  descriptor.bitfield.leading_byte_offset_ = line_pitch / kChunkBytes;
  descriptor.bitfield.stride_byte_offset_ = kSwizzleBytes / kChunkBytes;
  descriptor.bitfield.layout_type_ = static_cast<int>(cute::SM90::GMMA::LayoutType::B128);
  descriptor.reg32_[0] += address / kChunkBytes % (1 << 14) + offset / kChunkBytes;
  return descriptor.desc_;
}

}  // namespace weft::cuda
