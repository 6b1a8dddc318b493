// Copies from global to shared memory that run while the thread goes on. Shared memory is named by
// its 32-bit address.
#pragma once

#include <cstdint>

namespace weft::cuda {

inline constexpr int kChunkBytes = 16;  // What one copy moves.

// Writes zeros, and reads nothing, unless `present`.
__device__ inline void copy_chunk_async(std::uint32_t to, const void* from, bool present) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
               "r"(present ? kChunkBytes : 0));
}

// The L2 policy for what nobody reads again.
__device__ inline std::uint64_t evict_first() {
  std::uint64_t policy = 0;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  return policy;
}

// Has Hopper's copy engine bring whole chunks into L2, for one later read.
__device__ inline void prefetch_once([[maybe_unused]] const void* from,
                                     [[maybe_unused]] int bytes) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  asm volatile("cp.async.bulk.prefetch.L2.global.L2::cache_hint [%0], %1, %2;" ::"l"(from),
               "r"(bytes), "l"(evict_first()));
#endif
}

// Copies a chunk that nobody reads again. For Hopper, ptxas 13.0 turns this into an illegal
// instruction if it finds a warp-uniform term in `to`, which held() hides from it. So only code
// that is assembled ahead of time, and tested there, has the hint.
__device__ inline void stream_chunk_async(std::uint32_t to, const void* from, bool present) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2, %3;" ::"r"(to),
               "l"(from), "r"(present ? kChunkBytes : 0), "l"(evict_first()));
#else
  copy_chunk_async(to, from, present);
#endif
}

__device__ inline void copy_word_async(std::uint32_t to, const void* from) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(to), "l"(from) : "memory");
}

__device__ inline void commit_copies() {
  asm volatile("cp.async.commit_group;");
}

// Waits for this thread's copies, except those of its last kPending commits.
template <int kPending>
__device__ void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

}  // namespace weft::cuda
