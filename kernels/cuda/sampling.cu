// A cluster takes one row, and keeps its logits in shared memory through all passes. Where there
// are no clusters, or the row outgrows one, a lone block keeps them in scratch memory.
#include "weft/kernels/core/sampler.h"
#include "weft/kernels/cuda/ops.h"
#include "weft/kernels/cuda/row_team.cuh"

namespace weft::cuda {
namespace {

using sampler::kBins;
using sampler::TokenKey;

// An upper bound for the shared memory that the kernel declares statically.
constexpr int kStaticSharedBytes = 12 << 10;

constexpr int kChunkLogits = kChunkBytes / sizeof(float);

struct Tallies {
  // Two take turns, because other blocks may still read the last one.
  alignas(16) std::uint32_t histograms[2][kBins];
  sampler::Bin found;
  int listed;
};

// The Row of sampler.h.
template <bool kLone>
class LogitRow {
 public:
  static constexpr int kThreads = kLone ? kMaxBlockThreads : kSampleThreads;

  // `keys` has room for max_top_logprobs, and `logits` for tokens_per_block.
  __device__ LogitRow(const SampleTokens& op, int tokens_per_block, Tallies& tallies,
                      TokenKey* keys, float* logits)
      : tallies_(tallies),
        keys_(keys),
        logits_(logits),
        first_(RowTeam::block() * tokens_per_block),
        count_(min(tokens_per_block, op.vocab - first_)) {
    if (threadIdx.x == 0) tallies_.listed = 0;
  }

  __device__ void load(const SampleTokens& op, int row) {
    for (int done = 0; done < count_;) {
      const float* shard = sampler::logit_address(op, row, first_ + done);
      const int run = min(count_ - done, op.logits.cols - (first_ + done) % op.logits.cols);
      if constexpr (kLone) {
        each_of(shard, run, [&](int i, float logit) { logits_[done + i] = logit; });
      } else {
        fetch(shard, run, shared_address(logits_ + done));
      }
      done += run;
    }
    commit_copies();
    await_copies<0>();
    __syncthreads();
    replace([](int, float logit) { return sampler::finite_logit(logit); });
  }

  __device__ void replace(auto f) {
    each([&](int token, float logit) { logits_[token - first_] = f(token, logit); });
  }

  __device__ TokenKey max(auto f) { return reduce<TokenKey>(f, Max()); }
  __device__ float sum(auto f) { return reduce<float>(f, Sum()); }

  __device__ sampler::Bin find_bin(auto f, std::uint32_t target) {
    std::uint32_t* const histogram = tallies_.histograms[turn_ ^= 1];
    if (threadIdx.x < kBins) histogram[threadIdx.x] = 0;
    __syncthreads();
    each([&](int token, float logit) {
      const sampler::Vote vote = f(token, logit);
      if (vote.weight > 0) atomicAdd(&histogram[vote.bin], vote.weight);
    });
    RowTeam::sync();
    if (threadIdx.x < kWarpSize) search(histogram, target);
    __syncthreads();
    return tallies_.found;
  }

  __device__ void list(TokenKey floor, auto emit) {
    each([&](int token, float logit) {
      const TokenKey key = sampler::key_of(token, logit);
      if (key < floor) return;
      const int place = atomicAdd(RowTeam::in_block(&tallies_.listed, 0), 1);
      RowTeam::in_block(keys_, 0)[place] = key;
    });
    RowTeam::sync();
    // Keys are distinct, so counting the higher ones undoes the order of arrival.
    for (int i = threadIdx.x; i < tallies_.listed; i += kThreads) {
      int place = 0;
      for (int other = 0; other < tallies_.listed; ++other) place += keys_[other] > keys_[i];
      emit(place, keys_[i]);
    }
  }

  __device__ static bool leads() { return RowTeam::thread() == 0; }

 private:
  __device__ static void fetch(const float* from, int count, std::uint32_t to) {
    const bool aligned = (reinterpret_cast<std::uintptr_t>(from) | to) % kChunkBytes == 0;
    const int in_chunks = aligned ? count / kChunkLogits * kChunkLogits : 0;
    for (int i = threadIdx.x * kChunkLogits; i < in_chunks; i += kThreads * kChunkLogits) {
      copy_chunk_async(to + i * sizeof(float), from + i, true);
    }
    for (int i = in_chunks + threadIdx.x; i < count; i += kThreads) {
      copy_word_async(to + i * sizeof(float), from + i);
    }
  }

  // A logit always goes to the same thread, so passes need no barrier between them.
  __device__ void each(auto f) {
    if constexpr (kLone) {
      each_of(logits_, count_, f);
    } else {
#pragma unroll 8
      for (int i = threadIdx.x; i < count_; i += kThreads) f(first_ + i, logits_[i]);
    }
  }

  // Of global memory, whose latency calls for many loads in flight.
  __device__ static void each_of(const float* logits, int count, auto f) {
    constexpr int kLoads = 8;
    for (int first = threadIdx.x; first < count; first += kLoads * kThreads) {
      float loaded[kLoads];
#pragma unroll
      for (int i = 0; i < kLoads; ++i) loaded[i] = logits[min(first + i * kThreads, count - 1)];
#pragma unroll
      for (int i = 0; i < kLoads; ++i) {
        if (first + i * kThreads < count) f(first + i * kThreads, loaded[i]);
      }
    }
  }

  template <typename T>
  __device__ T reduce(auto f, auto combine) {
    T total = 0;
    each([&](int token, float logit) { total = combine(total, f(token, logit)); });
    return team_.reduce(total, combine);
  }

  // One warp adds up the histograms of all blocks. Lane 0 has the lowest bins.
  __device__ void search(std::uint32_t* histogram, std::uint32_t target) {
    constexpr int kBinsPerLane = kBins / kWarpSize;
    struct alignas(16) Weights {
      std::uint32_t of[kBinsPerLane];
    };
    const int lane = threadIdx.x;
    Weights weights{};
    std::uint32_t own = 0;
#pragma unroll 4
    for (int block = 0; block < RowTeam::blocks(); ++block) {
      const Weights part =
          reinterpret_cast<const Weights*>(RowTeam::in_block(histogram, block))[lane];
      for (int i = 0; i < kBinsPerLane; ++i) weights.of[i] += part.of[i];
    }
    for (const std::uint32_t weight : weights.of) own += weight;

    std::uint32_t from_here_up = own;
    for (int distance = 1; distance < kWarpSize; distance *= 2) {
      const std::uint32_t higher = __shfl_down_sync(kAllLanes, from_here_up, distance);
      if (lane + distance < kWarpSize) from_here_up += higher;
    }
    std::uint32_t above = from_here_up - own;
    for (int i = kBinsPerLane - 1; i >= 0; --i) {
      const int bin = lane * kBinsPerLane + i;
      if (above < target && (above + weights.of[i] >= target || bin == 0)) {
        tallies_.found = {.index = bin, .weight = weights.of[i], .weight_above = above};
      }
      above += weights.of[i];
    }
  }

  RowTeam team_;
  Tallies& tallies_;
  TokenKey* keys_;
  float* logits_;
  int first_;  // This block's tokens.
  int count_;
  int turn_ = 0;
};

// No block leaves while another reads its histogram: a list() or a max() follows every find_bin().
// Three blocks to an SM spill a few registers, and are an eighth faster than two on an H100.
__global__ __launch_bounds__(kSampleThreads, 3) void sample_tokens(const SampleTokens op,
                                                                   int tokens_per_block) {
  __shared__ Tallies tallies;
  extern __shared__ __align__(kChunkBytes) float logits[];
  admit_next_kernel();
  LogitRow<false> row(op, tokens_per_block, tallies,
                      reinterpret_cast<TokenKey*>(logits + tokens_per_block), logits);
  await_previous_kernel();
  row.load(op, RowTeam::row());
  sampler::sample(row, op, RowTeam::row());
}

__global__ __launch_bounds__(kMaxBlockThreads) void sample_tokens_alone(const SampleTokens op,
                                                                        int first_row,
                                                                        float* scratch) {
  __shared__ Tallies tallies;
  extern __shared__ TokenKey keys[];
  admit_next_kernel();
  LogitRow<true> row(op, op.vocab, tallies, keys, scratch + blockIdx.x * op.vocab);
  await_previous_kernel();
  row.load(op, first_row + blockIdx.x);
  sampler::sample(row, op, first_row + blockIdx.x);
}

// A block takes one slot.
__global__ void write_records(const WriteRecords op) {
  admit_next_kernel();
  await_previous_kernel();
  const auto [slot, entries] = op.slots[blockIdx.x];
  TokenRecord* const records = sampler::records_of(op.out, slot, op.vocab);
  for (int token = threadIdx.x; token < op.vocab; token += blockDim.x) records[token] = {};
  __syncthreads();
  for (int i = entries.begin + threadIdx.x; i < entries.end; i += blockDim.x) {
    sampler::write_entry(op, slot, i);
  }
}

}  // namespace

void run(const WriteRecords& op, Launcher& launcher) {
  if (op.count == 0) return;
  launch("launching WriteRecords", write_records,
         {.blocks = dim3(op.count), .threads = kMaxBlockThreads}, launcher, op);
}

void run(const SampleTokens& op, Launcher& launcher) {
  if (op.rows == 0) return;
  const int blocks = sample_blocks(op.vocab);
  const int tokens_per_block = round_up(ceil_div(op.vocab, blocks), kChunkLogits);
  Grid grid = grid_of({.blocks = blocks, .threads = kSampleThreads}, op.rows);
  const int key_bytes = op.max_top_logprobs * sizeof(TokenKey);
  grid.shared_bytes = key_bytes + tokens_per_block * sizeof(float);
  const DeviceLimits& limits = launcher.limits();
  if (limits.is_hopper() &&
      grid.shared_bytes + kStaticSharedBytes <= limits.shared_bytes_per_block) {
    return launch("launching SampleTokens", sample_tokens, grid, launcher, op, tokens_per_block);
  }

  constexpr int kScratchLogits = Launcher::kScratchBytes / sizeof(float);
  Checker("SampleTokens").within("the vocabulary's size", op.vocab, 1, kScratchLogits);
  const int rows_at_once = kScratchLogits / op.vocab;
  for (int first = 0; first < op.rows; first += rows_at_once) {
    launch("launching SampleTokens", sample_tokens_alone,
           {.blocks = dim3(std::min(rows_at_once, op.rows - first)),
            .threads = kMaxBlockThreads,
            .shared_bytes = key_bytes},
           launcher, op, first, reinterpret_cast<float*>(launcher.scratch().data()));
  }
}

}  // namespace weft::cuda
