// The GPU's wall clock, which keeps running while another process has the card.
#pragma once

#include <cstdint>

namespace weft::cuda {

__device__ inline std::uint64_t nanoseconds() {
  std::uint64_t now = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

}  // namespace weft::cuda
