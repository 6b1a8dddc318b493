// Attention for segments of many rows on Hopper, after Shah et al., FlashAttention-3. A block stays
// on its SM and takes one tile of queries after another. One warpgroup loads. The other two take
// turns at the tensor cores: while one multiplies, the other turns its scores into weights.
#pragma once

#include <cutlass/arch/reg_reconfig.h>

#include "weft/kernels/cuda/attention/hopper/group_attention.cuh"
#include "weft/kernels/cuda/attention/hopper/loader.cuh"
#include "weft/kernels/cuda/attention/kernels.cuh"
#include "weft/kernels/cuda/tensor_map.h"

namespace weft::cuda::attention::hopper {

inline constexpr int kThreads = kGroupThreads + kAttendingThreads;
// On average the 168 that each thread starts with. The operands and sums take up to 192.
inline constexpr int kLoadingRegisters = 56;
inline constexpr int kAttendingRegisters = 224;

// One of the warps that attend. A turn mixes the values of one step and scores the keys of the
// next, even where that belongs to the next job. For kSpans, see spans.cuh.
template <typename F, bool kSpans>
class Attender {
  using T = Tiling<F>;

 public:
  __device__ Attender(const Attention& op, const Spans& spans, Shared<F>& shared, int warp)
      : op_(op), spans_(spans), shared_(shared), warp_(warp), attention_({shared.queries, warp}) {}

  __device__ void run() {
    const Job* job = &take_job();
    Range steps = steps_of(*job);
    if (steps.empty()) return;
    if (!goes_first()) pass_turn();
    take_turn<false, true>(false);
    while (true) {
      release_queries(steps.size() == 1);
      apply_rule(*job, steps.begin);
      mask(*job, steps.begin);
      attention_.begin();
      attention_.weigh();
#pragma unroll 1
      for (int step = steps.begin + 1; step < steps.end; ++step) {
        take_turn<true, true>(step == steps.begin + 1);
        release_queries(step + 1 == steps.end);
        apply_rule(*job, step);
        mask(*job, step);
        attention_.weigh();
      }
      const Job& ending = *job;
      const bool afresh = steps.size() == 1;
      job = &take_job();
      steps = steps_of(*job);
      if (steps.empty()) {
        take_turn<true, false>(afresh);
        return write(ending);
      }
      take_turn<true, true>(afresh);
      write(ending);
    }
  }

 private:
  __device__ static Range steps_of(const Job& job) {
    return {uniform(job.steps.begin), uniform(job.steps.end)};
  }

  __device__ bool goes_first() const { return warp_ < kGroupWarps; }
  __device__ void await_turn() const {
    meet(goes_first() ? kFirstTurn : kSecondTurn, kAttendingThreads);
  }
  __device__ void pass_turn() const {
    pass(goes_first() ? kSecondTurn : kFirstTurn, kAttendingThreads);
  }

  __device__ const Job& take_job() {
    shared_.posted.wait(jobs_ % 2);
    __syncwarp();
    if constexpr (T::kHoldsQueries) {
      attention_.load_queries();
      arrive_as_warp(shared_.taken);
    }
    const Job& job = shared_.jobs[jobs_++ % Shared<F>::kJobs];
    attention_.prepare(job.score_scale);
    common_keys_ = {uniform(job.common_keys.begin), uniform(job.common_keys.end)};
    return job;
  }

  __device__ void release_queries(bool all_scored) {
    if (!T::kHoldsQueries && all_scored) arrive_as_warp(shared_.taken);
  }

  __device__ int await_tile() {
    const int slot = cursor_.index;
    shared_.filled[slot].wait(cursor_.lap);
    cursor_.advance(Shared<F>::kSlots);
    return slot;
  }

  // `afresh` if the values are their job's first.
  template <bool kMixes, bool kScores>
  __device__ void take_turn(bool afresh) {
    const int values = kMixes ? await_tile() : 0;
    // The loader's lanes copy cut pages and do not wait. In every step it would cost prefill 3%.
    if (kMixes && !F::kFp8 && at_edge_) cutlass::arch::fence_view_async_shared();
    await_turn();
    if constexpr (kMixes) attention_.start_mixing(Lines::at(shared_.tiles[values]), afresh);
    const int keys = kScores ? await_tile() : 0;
    if constexpr (kScores) attention_.start_scoring(Lines::at(shared_.tiles[keys]));
    if (kScores || goes_first()) pass_turn();  // Nobody awaits the very last.
    if constexpr (kMixes && kScores) {
      cute::warpgroup_wait<1>();
      arrive_as_warp(shared_.emptied[values]);
    }
    attention_.settle();
    if constexpr (kScores) arrive_as_warp(shared_.emptied[keys]);
  }

  __device__ const Job::Query& query(const Job& job, int i) const {
    return job.queries[warp_ * kWarpQueries + i];
  }

  __device__ void apply_rule(const Job& job, int step) {
    if (!applies_score_rule<F>(op_)) return;
#pragma unroll
    for (int slot = 0; slot < 2; ++slot) {
      attention_.apply_rule(op_, slot, [&](int key) {
        const int i = attention_.query_of(slot);
        return Bias{job.slopes[warp_ * kWarpQueries + i],
                    query(job, i).keys.end - 1 - (step * T::kStepKeys + key)};
      });
    }
  }

  __device__ void mask(const Job& job, int step) {
    const int key = step * T::kStepKeys;
    at_edge_ = key < common_keys_.begin || key + T::kStepKeys > common_keys_.end;
    if (!at_edge_) return;
#pragma unroll
    for (int slot = 0; slot < 2; ++slot) {
      const Range keys = query(job, attention_.query_of(slot)).keys;
      attention_.mask(slot, {keys.begin - key, keys.end - key});
    }
  }

  // Returns whether the job's queries are complete.
  __device__ bool join_spans(const Job& job) {
    if (query(job, 0).out == nullptr) return false;
    const auto ending = static_cast<Job::Ending>(uniform(job.ending));
    if (ending == Job::kPart) {
      attention_.leave_parts([&](int i) { return reinterpret_cast<float4*>(query(job, i).out); });
      return false;
    }
    float4* carry = spans_.carries +
                    blockIdx.x * Spans::carry_quads(F::kHeadSize) * kAttendingThreads +
                    (threadIdx.x - kGroupThreads);
    if (uniform(job.resumes) != 0) attention_.fold_in(carry);
    if (ending == Job::kCarry) attention_.leave_carry(carry);
    return ending == Job::kResult;
  }

  __device__ void write(const Job& job) {
    attention_.add_up_lanes();
    if (kSpans && !join_spans(job)) return;
    std::byte* rows = shared_.results[warp_];
    attention_.finish(job.value_scale, Lines::at(rows), [&](int line) {
      const ChunkShare<Lines, kWarpSize> share;
      share.template for_each<kWarpQueries>([&](int passed, int offset) {
        std::byte* out = query(job, share.first_row + passed).out;
        const uint4 chunk = *reinterpret_cast<const uint4*>(rows + offset);
        if (out != nullptr && T::has_chunk(line, share.chunk))
          __stwb(reinterpret_cast<uint4*>(out + line * kLineBytes + share.byte()), chunk);
      });
    });
  }

  const Attention& op_;
  const Spans& spans_;
  Shared<F>& shared_;
  int warp_;
  GroupAttention<F> attention_;
  Cursor cursor_;
  unsigned jobs_ = 0;     // Taken so far.
  Range common_keys_;     // Of the last of them.
  bool at_edge_ = false;  // The step last scored has keys that not all see, so may have cut pages.
};

template <typename F, bool kSpans>
__global__ __launch_bounds__(kThreads, 1) void prefill(const __grid_constant__ Attention op,
                                                       const __grid_constant__ Maps maps,
                                                       const __grid_constant__ Tickets tickets,
                                                       const __grid_constant__ Spans spans) {
  extern __shared__ __align__(kSwizzleBytes) std::byte memory[];
  auto& shared = *reinterpret_cast<Shared<F>*>(memory);
  admit_next_kernel();
  if (threadIdx.x == 0) shared.init_barriers();
  __syncthreads();
  await_previous_kernel();
  const int warp = uniform(warp_index());
  if (warp < kGroupWarps) {
    cutlass::arch::warpgroup_reg_dealloc<kLoadingRegisters>();
    Loader<F, kSpans>(op, maps, tickets, spans, shared, warp).run();
  } else {
    cutlass::arch::warpgroup_reg_alloc<kAttendingRegisters>();
    Attender<F, kSpans>(op, spans, shared, warp - kGroupWarps).run();
  }
}

inline Maps map_cache(const Attention& op, int page_keys) {
  if (op.cache.dtype == DType::kF8) return {};
  const auto map = [&](void* array) {
    const int rows = op.cache.blocks * op.heads.kv_heads * kKvBlockTokens;
    return map_lines(Matrix::dense(array, op.cache.dtype, rows, op.heads.head_size), page_keys);
  };
  return {{map(op.cache.keys), map(op.cache.values)}};
}

// For the segments that do not decode.
template <bool kSpans>
void launch_tiles(const Attention& op, const Spans& spans, const Launcher& launcher) {
  const Tickets tickets{launcher.counters().data(),
                        prefill_tiles(op) * op.heads.kv_heads * spans.splits};
  const int sm_count = launcher.limits().sms_within(op.sm_budget);
  with_format(op, [&]<typename F>(F) {
    const Grid grid{.blocks = dim3(std::min(tickets.count, sm_count)),
                    .threads = kThreads,
                    .shared_bytes = sizeof(Shared<F>)};
    launch("launching prefill attention", prefill<F, kSpans>, grid, launcher, op,
           map_cache(op, Tiling<F>::kPageKeys), tickets, spans);
  });
}

}  // namespace weft::cuda::attention::hopper
