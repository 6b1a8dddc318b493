// The loading warpgroup: it draws the block's tiles of queries, posts each as a job, and brings the
// keys and values that it needs.
#pragma once

#include <numbers>

#include "weft/kernels/cuda/attention/hopper/pages.cuh"
#include "weft/kernels/cuda/attention/hopper/spans.cuh"

namespace weft::cuda::attention::hopper {

// Blocks draw numbers from a counter, one for each split of each KV head of each tile that plan.h
// counts.
struct Tickets {
  int* counter;
  int count;
};

template <typename F, bool kSpans>
class Loader {
 public:
  __device__ Loader(const Attention& op, const Maps& maps, const Tickets& tickets,
                    const Spans& spans, Shared<F>& shared, int warp)
      : op_(op),
        tickets_(tickets),
        spans_(spans),
        shared_(shared),
        warp_(warp),
        pages_(op.cache, maps, shared, warp) {}

  __device__ void run() {
    draw();
    for (int ticket = share_drawn(); ticket < tickets_.count; ticket = share_drawn()) {
      const int splits = kSpans ? spans_.splits : 1;
      const int place = ticket / splits;
      load(place / op_.heads.kv_heads, place % op_.heads.kv_heads, ticket % splits);
    }
    pages_.flush();
    acquire_job().steps = {};
    shared_.posted.arrive();
  }

 private:
  using Group = QueryGroup<F::kHeadSize>;
  static constexpr int kStepKeys = Tiling<F>::kStepKeys;
  static constexpr int kPageKeys = Tiling<F>::kPageKeys;

  // What makes a job.
  struct Order {
    int kv_head;
    int first_query;
    Range steps;
    int span = 0;  // From the tile's first.
    Job::Ending ending = Job::kResult;
  };

  // Every block ends on one ticket too many, and the last of those resets the counter.
  __device__ void draw() {
    if (threadIdx.x != 0) return;
    drawn_ =
        atomicInc(reinterpret_cast<unsigned*>(tickets_.counter), tickets_.count + gridDim.x - 1);
  }

  __device__ int share_drawn() {
    int& ticket = shared_.tickets[draws_++ % 2];
    if (threadIdx.x == 0) ticket = drawn_;
    meet(kLoaders, kGroupThreads);
    return uniform(ticket);
  }

  __device__ const Segment& segment(int i) const {
    return op_.batch.segments[op_.batch.decode_count + i];
  }

  __device__ int first_tile_of(int i) const {
    return prefill_tiles_before(i, segment(i).first_row - segment(0).first_row, op_.heads);
  }

  // Tickets only grow, so the search goes on from the last owner.
  __device__ void find_owner(int tile) {
    const int count = op_.batch.count - op_.batch.decode_count;
    for (int passed = kWarpSize; passed == kWarpSize; owner_ += passed) {
      const int i = owner_ + 1 + lane_index();
      passed = __popc(__ballot_sync(kAllLanes, i < count && first_tile_of(i) <= tile));
    }
  }

  __device__ void load(int tile, int kv_head, int split) {
    find_owner(tile);
    const Group group(op_, segment(owner_), kv_head);
    // Backwards, since a segment's last tiles have the most keys and should not start last.
    const int tiles_left = ceil_div(group.size(), kPrefillQueries) - (tile - first_tile_of(owner_));
    if (tiles_left <= 0) return draw();
    const int first_query = (tiles_left - 1) * kPrefillQueries;
    const Range oldest = group.keys_of(first_query);
    const Range newest = group.keys_of(min(first_query + kPrefillQueries, group.size()) - 1);
    // Padding takes one step, in which it sees nothing.
    const Range steps{oldest.begin / kStepKeys, max(ceil_div(newest.end, kStepKeys), 1)};
    const Order whole{kv_head, first_query, steps};
    kSpans ? load_spans(whole, oldest, newest, split) : load_job(whole, oldest, newest, true);
  }

  __device__ void load_spans(const Order& whole, Range oldest, Range newest, int split) {
    const Range steps = whole.steps;
    constexpr int kSpanSteps = kSpanKeys / kStepKeys;
    const Range spans = Spans::of({oldest.begin, newest.end});
    const bool shared = spans_.are_shared(spans);
    if (split >= (shared ? spans.size() : 1)) return draw();
    const int stride = shared ? spans_.splits : 1;
#pragma unroll 1
    for (int span = spans.begin + split; span < spans.end; span += stride) {
      const bool last = span + stride >= spans.end;
      const Range own{max(span * kSpanSteps, steps.begin), min((span + 1) * kSpanSteps, steps.end)};
      const Job::Ending ending = shared ? Job::kPart : last ? Job::kResult : Job::kCarry;
      load_job({whole.kv_head, whole.first_query, own, span - spans.begin, ending}, oldest, newest,
               last);
    }
  }

  // `oldest` and `newest` are the keys of the tile's first and last query.
  __device__ void load_job(const Order& order, Range oldest, Range newest, bool ends_ticket) {
    const Range steps = order.steps;
    const Group group(op_, segment(owner_), order.kv_head);
    const Range sound{group.keys_of(0).begin, segment(owner_).context};
    const bool read_once = group.size() <= kPrefillQueries;
    const std::int32_t* blocks = op_.batch.block_table + segment(owner_).first_block;

#pragma unroll 1
    for (int step = steps.begin; step < steps.end; ++step) {
      const int key = step * kStepKeys + warp_ * kPageKeys;
      Page<F> page;
      if (key + kPageKeys > oldest.begin && key < newest.end) {
        constexpr int kBlockPages = kKvBlockTokens / kPageKeys;
        const int head = blocks[key / kKvBlockTokens] * op_.heads.kv_heads + order.kv_head;
        page = {head * kBlockPages + warp_ % kBlockPages,
                {max(sound.begin - key, 0), min(sound.end - key, kPageKeys)},
                read_once};
      }
      // No sooner, or a block would hold on to a tile for which another has time.
      if (ends_ticket && step + 1 == steps.end) draw();
      pages_.template bring<kKeys>(page);
      if (step == steps.begin) post(order, {newest.begin, oldest.end});
      pages_.template bring<kValues>(page);
    }
  }

  __device__ Job& acquire_job() {
    shared_.taken.wait(posts_ % 2 ^ 1);
    __syncwarp();
    return shared_.jobs[posts_++ % Shared<F>::kJobs];
  }

  // A null head becomes zeros, which cost no traffic and the tensor cores little power.
  __device__ void copy_queries(const std::byte* own_head) const {
    const Lines to = Lines::at(shared_.queries).from_row(warp_ * kWarpSize);
    const ChunkShare<Lines, kWarpSize> share;
    share.template for_each<kWarpSize>([&](int rows, int offset) {
      const std::uintptr_t head = __shfl_sync(kAllLanes, reinterpret_cast<std::uintptr_t>(own_head),
                                              share.first_row + rows);
#pragma unroll
      for (int line = 0; line < Tiling<F>::kLines; ++line) {
        if (!Tiling<F>::has_chunk(line, share.chunk)) continue;
        copy_chunk_async(to.address + line * kQueryLineBytes + offset,
                         reinterpret_cast<const void*>(head + line * kLineBytes + share.byte()),
                         head != 0);
      }
    });
  }

  // Each thread describes one query, and its warp copies it.
  __device__ void post(const Order& order, Range common_keys) {
    static_assert(kGroupThreads == kPrefillQueries);
    const int kv_head = order.kv_head;
    const Group group(op_, segment(owner_), kv_head);
    const int wanted = order.first_query + threadIdx.x;
    const int query = min(wanted, group.size() - 1);
    const auto scale_in = [&](const float* scales) { return scales ? scales[kv_head] : 1; };
    const float key_scale = scale_in(op_.cache.key_scales);
    const float value_scale = scale_in(op_.cache.value_scales);
    const bool sloped = F::kTakesScoreRules && op_.alibi.slopes != nullptr;
    const float slope = sloped ? op_.alibi.slopes[group.head_of(query)] : 0;
    Job& job = acquire_job();
    copy_queries(query == wanted ? group.head_in(op_.queries, query) : nullptr);
    std::byte* out = group.head_in(op_.out, query);
    if (kSpans && order.ending == Job::kPart) {
      const int index = segment(owner_).first_row * op_.heads.query_heads + group.head_of(query);
      out = reinterpret_cast<std::byte*>(spans_.part(index, order.span, F::kHeadSize));
    }
    job.queries[threadIdx.x] = {group.keys_of(query), query == wanted ? out : nullptr};
    if (sloped) job.slopes[threadIdx.x] = slope;
    if (threadIdx.x == 0) {
      job.steps = order.steps;
      if constexpr (kSpans) job.ending = order.ending, job.resumes = order.span > 0;
      job.common_keys = common_keys;
      job.score_scale = op_.scale * key_scale * std::numbers::log2e_v<float>;
      job.value_scale = value_scale;
    }
    __syncwarp();
    cutlass::arch::cpasync_barrier_arrive(word_of(shared_.posted));
    shared_.posted.arrive();
  }

  const Attention& op_;
  const Tickets& tickets_;
  const Spans& spans_;
  Shared<F>& shared_;
  int warp_;
  Pages<F> pages_;
  int drawn_ = 0;  // In the first thread.
  unsigned draws_ = 0;
  unsigned posts_ = 0;
  int owner_ = 0;  // Among the prefill segments.
};

}  // namespace weft::cuda::attention::hopper
