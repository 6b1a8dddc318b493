// A barrier between one block and the block of the same index on every other rank.
#pragma once

#include "weft/kernels/cuda/clock.cuh"
#include "weft/kernels/cuda/peer.h"

namespace weft::cuda {

// Signals are plain stores and loads at system scope, since PCIe has no atomics between GPUs.
__device__ inline unsigned load_relaxed(const unsigned* word) {
  unsigned value = 0;
  asm volatile("ld.relaxed.sys.global.u32 %0, [%1];" : "=r"(value) : "l"(word) : "memory");
  return value;
}

__device__ inline unsigned load_acquire(const unsigned* word) {
  unsigned value = 0;
  asm volatile("ld.acquire.sys.global.u32 %0, [%1];" : "=r"(value) : "l"(word) : "memory");
  return value;
}

__device__ inline void store_relaxed(unsigned* word, unsigned value) {
  asm volatile("st.relaxed.sys.global.u32 [%0], %1;" ::"l"(word), "r"(value) : "memory");
}

__device__ inline void store_release(unsigned* word, unsigned value) {
  asm volatile("st.release.sys.global.u32 [%0], %1;" ::"l"(word), "r"(value) : "memory");
}

// Thread r of the block deals with rank r. All threads must make the same calls, and only after
// the kernel before has ended. The state is in device memory, so a graph may replay the kernel.
class PeerBarrier {
 public:
  __device__ explicit PeerBarrier(const PeerExchange& exchange) : exchange_(exchange) {
    if (threadIdx.x >= exchange_.size) return;
    phase_ = load_relaxed(phase_of(exchange_.rank, exchange_.rank));
    failure_ = load_relaxed(&signals(exchange_.rank).failure);
  }

  // Tells the peers that they may read what this block and earlier kernels have written: a release
  // covers all that its thread has synchronized with.
  __device__ void arrive_with_writes() {
    __syncthreads();
    if (takes_part()) store_release(phase_of(threadIdx.x, exchange_.rank), next_phase());
  }

  // Tells them only that this block has used what it loaded. Such loads are over, so the fence of a
  // release, which takes longer than the link does, would order nothing.
  __device__ void arrive() {
    __syncthreads();
    if (takes_part()) store_relaxed(phase_of(threadIdx.x, exchange_.rank), next_phase());
  }

  // Returns false, at once, if any rank has ever given up.
  __device__ bool wait() {
    if (takes_part()) poll();
    if (failure_ != 0) store_relaxed(exchange_.host_failure, failure_);
    phase_ = next_phase();
    // No thread may signal again, or its peer could take a skipped step for a finished one.
    abandoned_ = __syncthreads_or(failure_) != 0;
    return !abandoned_;
  }

 private:
  // A peer is one phase behind, level, or one ahead. So few phases make wrapping the common case.
  static constexpr unsigned kPhases = 4;

  __device__ unsigned next_phase() const { return (phase_ + 1) % kPhases; }
  __device__ bool takes_part() const {
    return threadIdx.x < exchange_.size && failure_ == 0 && !abandoned_;
  }

  __device__ PeerSignals& signals(int rank) const {
    return *reinterpret_cast<PeerSignals*>(exchange_.memory[rank]);
  }

  __device__ unsigned* phase_of(int reader, int writer) const {
    return &signals(reader).phases[blockIdx.x * gridDim.y + blockIdx.y][writer];
  }

  // The failure is read even if the peer has arrived: it may since have given up on this rank, and
  // overwritten what this block was reading.
  __device__ void poll() {
    const std::uint64_t deadline = nanoseconds() + exchange_.patience.count();
    for (bool late = false;; late = nanoseconds() > deadline) {
      failure_ = load_relaxed(&signals(exchange_.rank).failure);
      const unsigned seen = load_acquire(phase_of(exchange_.rank, threadIdx.x));
      if (seen != phase_ || failure_ != 0) return;
      if (late) return give_up();
    }
  }

  __device__ void give_up() {
    failure_ = threadIdx.x + 1;
#pragma unroll 1
    for (int rank = 0; rank < exchange_.size; ++rank) {
      store_relaxed(&signals(rank).failure, failure_);
    }
    __threadfence_system();
  }

  const PeerExchange& exchange_;
  unsigned phase_ = 0;
  unsigned failure_ = 0;  // As this thread has seen it.
  bool abandoned_ = false;
};

}  // namespace weft::cuda
