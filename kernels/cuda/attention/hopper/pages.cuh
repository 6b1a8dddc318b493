// From the cache into the ring. Each of the four loading warps brings one page of every tile, and
// all its lanes call each method together.
#pragma once

#include <cuda.h>
#include <cute/arch/copy_sm90_tma.hpp>

#include <type_traits>

#include "weft/kernels/cuda/attention/hopper/shared.cuh"

namespace weft::cuda::attention::hopper {

enum Side { kKeys, kValues };

// The cache's arrays as rows of one head each. An FP8 cache needs none.
struct Maps {
  CUtensorMap sides[2];
};

// One KV head of one cache block.
struct Page {
  static constexpr int kNone = -1;  // Where no query of the job sees a key.

  int index = kNone;
  // Those outside may hold NaN. A mask undoes that in a key, but a weight of 0 does not in a value.
  Range sound_slots;

  __device__ bool is_sound(int slot) const {
    return slot >= sound_slots.begin && slot < sound_slots.end;
  }
  __device__ bool is_whole() const { return sound_slots.size() == kKvBlockTokens; }

  template <typename F>
  __device__ const std::byte* in(const KvCache& cache, Side side) const {
    constexpr std::int64_t kBytes = kKvBlockTokens * F::kHeadSize * F::kCacheBytes;
    return static_cast<const std::byte*>(side == kKeys ? cache.keys : cache.values) +
           index * kBytes;
  }
};

// A warp's rows of each tile in turn.
template <typename F>
class RingWriter {
 public:
  __device__ RingWriter(Shared<F>& shared, int warp) : shared_(shared), warp_(warp) {}

  // Waits until they are free, and returns their first line.
  __device__ std::byte* acquire() const {
    shared_.emptied[cursor_.index].wait(cursor_.lap ^ 1);
    __syncwarp();
    return shared_.tiles[cursor_.index][0] + warp_ * kKvBlockTokens * kLineBytes;
  }

  // Where a chunk of a head lies from there.
  __device__ static int offset_of(int slot, int chunk) {
    return chunk / Lines::kChunks * kTileLineBytes + Lines::offset_of(slot, chunk % Lines::kChunks);
  }

  // Moves on, and leaves it to the copy engine to arrive at the barrier that this returns.
  __device__ Barrier& hand_over() {
    Barrier& filled = shared_.filled[cursor_.index];
    cursor_.advance(Shared<F>::kSlots);
    return filled;
  }

  // Moves on, after the lanes have written the rows themselves.
  __device__ void publish() {
    cutlass::arch::fence_view_async_shared();
    arrive_as_warp(hand_over());
  }

 private:
  Shared<F>& shared_;
  int warp_;
  Cursor cursor_;
};

// A cache of 16 bits, which the copy engine brings as it is.
template <typename F>
class CopiedPages {
 public:
  __device__ CopiedPages(const KvCache& cache, const Maps& maps, Shared<F>& shared, int warp)
      : cache_(cache), maps_(maps), ring_(shared, warp) {}

  template <Side kSide>
  __device__ void bring(const Page& page) {
    std::byte* rows = ring_.acquire();
    if (kSide == kValues && page.index != Page::kNone && !page.is_whole()) {
      copy_sound_values(page, rows);
      return ring_.publish();
    }
    Barrier& filled = ring_.hand_over();
    if (!cute::elect_one_sync()) return;
    filled.arrive_and_expect_tx(Shared<F>::kLines * kKvBlockTokens * kLineBytes);
#pragma unroll
    for (int line = 0; line < Shared<F>::kLines; ++line) {
      // Page::kNone lies outside of the array, and so arrives as zeros.
      cute::SM90_TMA_LOAD_2D::copy(
          &maps_.sides[kSide], word_of(filled),
          static_cast<std::uint64_t>(cute::TMA::CacheHintSm90::EVICT_NORMAL),
          rows + line * kTileLineBytes, line * kLineBytes, page.index * kKvBlockTokens);
    }
  }

  __device__ void flush() {}

 private:
  // This waits for memory, but only at the two ends of a sequence.
  __device__ void copy_sound_values(const Page& page, std::byte* rows) const {
    constexpr int kChunks = F::kHeadSize * 2 / kChunkBytes;
    const std::byte* from = page.in<F>(cache_, kValues);
#pragma unroll 1
    for (unsigned i = lane_index(); i < kKvBlockTokens * kChunks; i += kWarpSize) {
      const int slot = i / kChunks;
      copy_chunk_async(Lines::at(rows).address + ring_.offset_of(slot, i % kChunks),
                       from + i * kChunkBytes, page.is_sound(slot));
    }
    commit_copies();
    await_copies<0>();
  }

  const KvCache& cache_;
  const Maps& maps_;
  RingWriter<F> ring_;
};

// An FP8 cache. A page arrives beside the ring, and is widened to float16 into it a step later,
// when the next one is asked for.
template <typename F>
class WidenedPages {
 public:
  __device__ WidenedPages(const KvCache& cache, const Maps& /*maps*/, Shared<F>& shared, int warp)
      : cache_(cache), shared_(shared), warp_(warp), ring_(shared, warp) {}

  template <Side kSide>
  __device__ void bring(const Page& page) {
    widen<kSide>();
    if constexpr (kSide == kValues) {
      ++steps_;
      last_page_ = page;
    }
    Barrier& arrived = shared_.page_arrived[warp_][kSide];
    if (uniform(page.index) == Page::kNone) {
      arrive_as_warp(arrived);
    } else if (cute::elect_one_sync()) {
      arrived.arrive_and_expect_tx(kPageBytes);
      cute::SM90_BULK_COPY_G2S::copy(page.in<F>(cache_, kSide), word_of(arrived),
                                     shared_.pages[warp_][kSide], kPageBytes);
    }
    __syncwarp();
  }

  __device__ void flush() {
    widen<kKeys>();
    widen<kValues>();
  }

 private:
  static constexpr int kPageBytes = kKvBlockTokens * F::kHeadSize;
  static constexpr int kChunks = F::kHeadSize * 2 / kChunkBytes;  // Of a widened head.
  static constexpr int kPassSlots = kWarpSize / kChunks;
  static constexpr int kPasses = kKvBlockTokens / kPassSlots;
  static constexpr int kBatch = 8;  // Passes whose loads are in flight together.

  __device__ static int first_slot() { return lane_index() / kChunks; }

  // The lane's part of the first pass.
  __device__ uint2* stored(Side side) const {
    return reinterpret_cast<uint2*>(shared_.pages[warp_][side]) + lane_index();
  }

  __device__ static uint2 to_half(std::uint32_t word) {
    uint2 pairs;
    asm("{.reg .b16 low, high; mov.b32 {low, high}, %2;"
        " cvt.rn.f16x2.e4m3x2 %0, low; cvt.rn.f16x2.e4m3x2 %1, high;}"
        : "=r"(pairs.x), "=r"(pairs.y)
        : "r"(word));
    return pairs;
  }

  __device__ void clear_unsound_values() const {
#pragma unroll 1
    for (int pass = 0; pass < kPasses; ++pass) {
      if (!last_page_.is_sound(first_slot() + pass * kPassSlots))
        stored(kValues)[pass * kWarpSize] = {};
    }
  }

  template <Side kSide>
  __device__ void widen() {
    if (steps_ == 0) return;
    shared_.page_arrived[warp_][kSide].wait((steps_ - 1) % 2);
    __syncwarp();
    if (kSide == kValues && !last_page_.is_whole()) clear_unsound_values();
    std::byte* rows = nullptr;
    const int offset = ring_.offset_of(first_slot(), lane_index() % kChunks);
#pragma unroll
    for (int first = 0; first < kPasses; first += kBatch) {
      uint2 words[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) words[i] = stored(kSide)[(first + i) * kWarpSize];
      if (first == 0) rows = ring_.acquire();
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const int slots = (first + i) * kPassSlots;
        const uint2 low = to_half(words[i].x);
        const uint2 high = to_half(words[i].y);
        std::byte* chunk = rows + (offset ^ (slots % 8 * kChunkBytes)) + slots * kLineBytes;
        *reinterpret_cast<uint4*>(chunk) = {low.x, low.y, high.x, high.y};
      }
    }
    ring_.publish();
  }

  const KvCache& cache_;
  Shared<F>& shared_;
  int warp_;
  RingWriter<F> ring_;
  unsigned steps_ = 0;  // Asked for so far.
  Page last_page_;
};

template <typename F>
using Pages = std::conditional_t<F::kFp8, WidenedPages<F>, CopiedPages<F>>;

}  // namespace weft::cuda::attention::hopper
