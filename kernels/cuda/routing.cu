// RouteTokens in one kernel: a warp chooses a token's experts, and the block that ends last sorts.
#include <cub/block/block_scan.cuh>

#include "weft/kernels/cuda/launch.cuh"
#include "weft/kernels/cuda/ops.h"
#include "weft/kernels/cuda/ptx.cuh"

namespace weft::cuda {
namespace {

constexpr int kThreads = kMaxExperts;  // The sort gives each expert a thread.
constexpr int kWarps = kThreads / kWarpSize;
static_assert(kMaxExpertsPerToken <= kWarpSize);

// Whole numbers in the order of the floats, with NaN as minus infinity. All are above 0.
__device__ unsigned key_of(float logit) {
  const unsigned bits = __float_as_uint(fmaxf(logit, -INFINITY) + 0.F);  // The sum makes -0 a 0.
  return bits ^ (static_cast<int>(bits) < 0 ? ~0U : 1U << 31);
}

__device__ float logit_of(unsigned key) {
  return __uint_as_float(key ^ (static_cast<int>(key) < 0 ? 1U << 31 : ~0U));
}

__device__ float warp_sum(float value) {
#pragma unroll
  for (int distance = kWarpSize / 2; distance > 0; distance /= 2) {
    value += __shfl_xor_sync(kAllLanes, value, distance);
  }
  return value;
}

// Leaves the token's experts where their places will be. A lane holds every 32nd logit.
template <int kPerLane>
__device__ void choose_experts(const RouteTokens& op, int token) {
  const float* logits = static_cast<const float*>(op.logits.data) + token * op.logits.stride;
  const int lane = lane_index();
  unsigned keys[kPerLane];  // 0 for an expert that is taken, or does not exist.
#pragma unroll
  for (int i = 0; i < kPerLane; ++i) {
    const int expert = i * kWarpSize + lane;
    keys[i] = expert < op.logits.cols ? key_of(logits[expert]) : 0;
  }

  int chosen = 0;  // Lane j keeps the j-th choice.
  float logit = -INFINITY;
  for (int j = 0; j < op.routes.per_token; ++j) {
    unsigned own_key = 0;
    int own_expert = 0;
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      if (keys[i] > own_key) own_key = keys[i], own_expert = i * kWarpSize + lane;
    }
    const unsigned key = __reduce_max_sync(kAllLanes, own_key);
    const int expert = __reduce_min_sync(kAllLanes, own_key == key ? own_expert : kMaxExperts);
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      if (i * kWarpSize + lane == expert) keys[i] = 0;
    }
    if (lane == j) chosen = expert, logit = logit_of(key);
  }

  const float best = __shfl_sync(kAllLanes, logit, 0);
  const float odds = expf(logit - best);
  float total = odds;
#pragma unroll
  for (const unsigned key : keys) {
    if (!op.renormalize && key != 0) total += expf(logit_of(key) - best);
  }
  total = warp_sum(total);
  if (lane >= op.routes.per_token) return;
  op.routes.places[token * op.routes.per_token + lane] = chosen;
  op.routes.weights[token * op.routes.per_token + lane] = odds / total;
}

// Calls visit(index, expert), with -1 for an expert that is not an own one. Loads go out in
// batches, since one block has little else to hide their latency behind.
template <typename Visit>
__device__ void for_each_choice(const RouteTokens& op, Visit visit) {
  constexpr int kBatch = 8;
  const int choices = op.logits.rows * op.routes.per_token;
  for (int first = threadIdx.x; first < choices; first += kBatch * kThreads) {
    int experts[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const int index = first + i * kThreads;
      experts[i] = index < choices ? __ldcg(op.routes.places + index) : 0;
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const int index = first + i * kThreads;
      const bool own = experts[i] >= op.own.begin && experts[i] < op.own.end;
      if (index < choices) visit(index, own ? experts[i] - op.own.begin : -1);
    }
  }
}

// `tallies` has a 0 for each thread.
__device__ void sort_choices(const RouteTokens& op, int* tallies) {
  using Scan = cub::BlockScan<int, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ Scan::TempStorage scan;
  const ExpertBlocks& blocks = op.blocks;
  for_each_choice(op, [&](int /*index*/, int expert) {
    if (expert >= 0) atomicAdd(tallies + expert, 1);
  });
  __syncthreads();

  const int expert = threadIdx.x;
  const int count = tallies[expert];
  int block = 0;
  int used = 0;
  Scan(scan).ExclusiveSum(ceil_div(count, blocks.block_rows), block, used);
  tallies[expert] = block * blocks.block_rows;
  for (int left = count; left > 0; left -= blocks.block_rows) {
    blocks.blocks[block++] = {expert, min(left, blocks.block_rows)};
  }
  for (int i = used + threadIdx.x; i < blocks.count; i += kThreads) blocks.blocks[i] = {};
  __syncthreads();

  for_each_choice(op, [&](int index, int expert) {
    op.routes.places[index] = expert >= 0 ? atomicAdd(tallies + expert, 1) : -1;
  });
}

template <int kPerLane>
__global__ void __launch_bounds__(kThreads) route_tokens(const RouteTokens op, int* counter) {
  __shared__ int tallies[kThreads];
  tallies[threadIdx.x] = 0;
  admit_next_kernel();
  await_previous_kernel();
  const int token = blockIdx.x * kWarps + warp_index();
  if (token < op.logits.rows) choose_experts<kPerLane>(op, token);
  __syncthreads();
  if (gridDim.x > 1 && __syncthreads_or(threadIdx.x == 0 && arrive_last(counter, gridDim.x)) == 0) {
    return;
  }
  sort_choices(op, tallies);
}

}  // namespace

void run(const RouteTokens& op, Launcher& launcher) {
  constexpr int kFew = 4;
  const auto kernel = op.logits.cols <= kFew * kWarpSize ? route_tokens<kFew>
                                                         : route_tokens<kMaxExperts / kWarpSize>;
  // Without tokens, one block still marks the blocks as empty.
  launch("launching RouteTokens", kernel,
         {.blocks = dim3(std::max(ceil_div(op.logits.rows, kWarps), 1)), .threads = kThreads},
         launcher, op, launcher.counters().data());
}

}  // namespace weft::cuda
