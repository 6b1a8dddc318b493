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

// One KV head of one cache block, or of half of one.
template <typename F>
struct Page {
  static constexpr int kSlots = Tiling<F>::kPageKeys;
  static constexpr int kBytes = kSlots * F::kHeadSize * F::kCacheBytes;
  static constexpr int kNone = -1;  // Where no query of the job sees a key.

  int index = kNone;
  // Those outside may hold NaN. A mask undoes that in a key, but a weight of 0 does not in a value.
  Range sound_slots;
  bool read_once = false;  // No other job needs it.

  __device__ bool is_sound(int slot) const {
    return slot >= sound_slots.begin && slot < sound_slots.end;
  }
  __device__ bool is_whole() const { return sound_slots.size() == kSlots; }

  __device__ const std::byte* in(const KvCache& cache, Side side) const {
    return static_cast<const std::byte*>(side == kKeys ? cache.keys : cache.values) +
           std::int64_t{index} * kBytes;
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
    return shared_.tiles[cursor_.index][0] + warp_ * Page<F>::kSlots * kLineBytes;
  }

  // Where a chunk of a head lies from there.
  __device__ static int offset_of(int slot, int chunk) {
    return chunk / Lines::kChunks * Tiling<F>::kTileLineBytes +
           Lines::offset_of(slot, chunk % Lines::kChunks);
  }

  // Moves on, and leaves it to the copies to arrive at the barrier that this returns.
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
  using T = Tiling<F>;

 public:
  __device__ CopiedPages(const KvCache& cache, const Maps& maps, Shared<F>& shared, int warp)
      : cache_(cache), maps_(maps), ring_(shared, warp) {}

  template <Side kSide>
  __device__ void bring(const Page<F>& page) {
    std::byte* rows = ring_.acquire();
    Barrier& filled = ring_.hand_over();
    const bool absent = page.index == Page<F>::kNone;
    if (kSide == kValues && !absent && !page.is_whole())
      return copy_sound_values(page, rows, filled);
    if (!cute::elect_one_sync()) return;
    if (kSide == kKeys && absent) return filled.arrive();  // The mask hides what lies there.
    using enum cute::TMA::CacheHintSm90;
    const auto hint = static_cast<std::uint64_t>(page.read_once ? EVICT_FIRST : EVICT_NORMAL);
    filled.arrive_and_expect_tx(T::kLines * T::kPageKeys * kLineBytes);
#pragma unroll
    for (int line = 0; line < T::kLines; ++line) {
      // Page::kNone and a line's unused end lie outside of the array, and so arrive as zeros.
      cute::SM90_TMA_LOAD_2D::copy(&maps_.sides[kSide], word_of(filled), hint,
                                   rows + line * T::kTileLineBytes, line * kLineBytes,
                                   page.index * T::kPageKeys);
    }
  }

  // No thread ends with copies in flight.
  __device__ void flush() {
    commit_copies();
    await_copies<0>();
  }

 private:
  // And zeros for the others. The copy engine could cut a page by the bounds of a third dimension,
  // but on an H200 that cost each context some 10 us.
  __device__ void copy_sound_values(const Page<F>& page, std::byte* rows, Barrier& filled) const {
    constexpr int kChunks = T::kChunks;
    static_assert(T::kPageKeys * kChunks % kWarpSize == 0);
    const std::byte* from = page.in(cache_, kValues);
#pragma unroll 4
    for (int pass = 0; pass < T::kPageKeys * kChunks / kWarpSize; ++pass) {
      const unsigned i = pass * kWarpSize + lane_index();
      const int slot = i / kChunks;
      copy_chunk_async(Lines::at(rows).address + ring_.offset_of(slot, i % kChunks),
                       from + i * kChunkBytes, page.is_sound(slot));
    }
    cutlass::arch::cpasync_barrier_arrive(word_of(filled));
    arrive_as_warp(filled);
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
  __device__ void bring(const Page<F>& page) {
    widen<kSide>();
    if constexpr (kSide == kValues) {
      ++steps_;
      last_page_ = page;
    }
    Barrier& arrived = shared_.page_arrived[warp_][kSide];
    if (uniform(page.index) == Page<F>::kNone) {
      arrive_as_warp(arrived);
    } else if (cute::elect_one_sync()) {
      arrived.arrive_and_expect_tx(kPageBytes);
      cute::SM90_BULK_COPY_G2S::copy(page.in(cache_, kSide), word_of(arrived),
                                     shared_.pages[warp_][kSide], kPageBytes);
    }
    __syncwarp();
  }

  __device__ void flush() {
    widen<kKeys>();
    widen<kValues>();
  }

 private:
  static constexpr int kPageBytes = Page<F>::kBytes;
  static constexpr int kChunks = Tiling<F>::kChunks;
  static constexpr int kHeadLanes = Tiling<F>::kLines * Lines::kChunks;
  static constexpr int kPassSlots = kWarpSize / kHeadLanes;
  static constexpr int kPasses = Page<F>::kSlots / kPassSlots;
  static constexpr int kBatch = 8;  // Passes whose loads are in flight together.

  __device__ static int first_slot() { return lane_index() / kHeadLanes; }

  // The lane's part of a pass. Lanes past the end of a head repeat its last chunk.
  __device__ uint2& stored(Side side, int pass) const {
    const int own = kChunks == kHeadLanes
                        ? lane_index()
                        : first_slot() * kChunks + min(lane_index() % kHeadLanes, kChunks - 1);
    return reinterpret_cast<uint2*>(shared_.pages[warp_][side])[own + pass * kPassSlots * kChunks];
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
      if (!last_page_.is_sound(first_slot() + pass * kPassSlots)) stored(kValues, pass) = {};
    }
  }

  template <Side kSide>
  __device__ void widen() {
    if (steps_ == 0) return;
    shared_.page_arrived[warp_][kSide].wait((steps_ - 1) % 2);
    __syncwarp();
    if (kSide == kValues && !last_page_.is_whole()) clear_unsound_values();
    std::byte* rows = nullptr;
    const int offset = ring_.offset_of(first_slot(), lane_index() % kHeadLanes);
#pragma unroll
    for (int first = 0; first < kPasses; first += kBatch) {
      uint2 words[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) words[i] = stored(kSide, first + i);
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
  Page<F> last_page_;
};

template <typename F>
using Pages = std::conditional_t<F::kFp8, WidenedPages<F>, CopiedPages<F>>;

}  // namespace weft::cuda::attention::hopper
