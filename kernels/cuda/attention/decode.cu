// Attention for segments of one row, which is bound by reading the cache. A context is split over
// blocks, and a split over warps that each run a pipeline of their own. Warps merge their results
// in shared memory, and the last block to finish merges the splits. Both go in a fixed order.
#include "weft/kernels/cuda/attention/kernels.cuh"
#include "weft/kernels/cuda/attention/plan.h"
#include "weft/kernels/cuda/attention/warp_attention.cuh"

namespace weft::cuda::attention {
namespace {

// A 16-bit block fills an SM. On an H100 with 32/8 heads of 128, one sequence takes 3.3 us at
// context 256 and 47 us at 32,000; two blocks of 4 warps and 3 stages take 3.8 and 49. Two FP8
// blocks share an SM: 256 contexts of 256 take 57 us, and 70 us with one block of twice the bytes.
constexpr int kUsualWarps = 8;
constexpr int kStages = 2;
// Compute capabilities 8.6 and 8.9 have room for fewer 16-bit pipelines.
constexpr int kFewerWarps = 4;
constexpr int kLeastSharedBytes = 99 << 10;
constexpr int kStageRows = 2 * kDecodeStepKeys;  // Keys, then values.
// The splits of one sequence with 8 KV heads on an H100, so that they merge in one round trip.
constexpr int kMergedSplits = 16;

// Four columns of one query's unnormalized output, over some of the keys.
struct Quad {
  Softmax softmax;
  float4 out = {};
};

// The result of one warp or one split.
template <int kHeadSize>
struct Partial {
  static constexpr int kQuads = kHeadSize / 4;

  Softmax softmaxes[kDecodeQueries];
  // The extra quad spreads the queries over the banks of shared memory.
  float4 outs[kDecodeQueries][kQuads + 1];

  __device__ Quad get(int query, int quad) const { return {softmaxes[query], outs[query][quad]}; }
  __device__ void set(int query, int quad, const Quad& value) {
    if (quad == 0) softmaxes[query] = value.softmax;
    outs[query][quad] = value.out;
  }
};

// Merges part(0) ... part(count - 1), with kBatch loads in flight.
template <int kBatch, typename Part>
__device__ Quad merge(int count, Part part) {
  Quad total;
  for (int first = 0; first < count; first += kBatch) {
    Quad parts[kBatch + 1];
    parts[kBatch] = total;
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (first + i < count) parts[i] = part(first + i);
    }
    total = {};
    float& reference = total.softmax.reference;
#pragma unroll
    for (const Quad& quad : parts) reference = fmaxf(reference, quad.softmax.reference);
#pragma unroll
    for (const Quad& quad : parts) {
      const float weight = fast_exp2(quad.softmax.reference - reference);
      total.softmax.sum += weight * quad.softmax.sum;
      total.out = {total.out.x + weight * quad.out.x, total.out.y + weight * quad.out.y,
                   total.out.z + weight * quad.out.z, total.out.w + weight * quad.out.w};
    }
  }
  return total;
}

// One block's work: up to kDecodeQueries query heads of one sequence, over one split.
template <typename F, int kWarps>
class DecodeBlock {
  static constexpr int kHeadSize = F::kHeadSize;
  using T = typename F::Query;
  using Queries = SharedHeads<kHeadSize>;
  using Shared = SharedHeads<kHeadSize, F::kCacheBytes>;

 public:
  using Result = Partial<kHeadSize>;
  static constexpr int kThreads = kWarps * kWarpSize;
  static constexpr int kQueryBytes = kDecodeQueries * Queries::kRowBytes;
  static constexpr int kWarpBytes =
      std::max(kStages * kStageRows * Shared::kRowBytes, round_up(sizeof(Result), 128));
  static constexpr int kSharedBytes = kQueryBytes + kWarps * kWarpBytes;

  __device__ DecodeBlock(const Attention& op, const DecodePlan& plan, std::byte* memory)
      : op_(op),
        memory_(memory),
        kv_head_(blockIdx.x / plan.head_tiles % op.heads.kv_heads),
        segment_(op.batch.segments[blockIdx.x / plan.head_tiles / op.heads.kv_heads]),
        group_(op, segment_, kv_head_),
        first_query_(blockIdx.x % plan.head_tiles * kDecodeQueries),
        queries_(min(group_.size() - first_query_, kDecodeQueries)),
        keys_(group_.keys_of(0)),
        splits_(keys_, plan),
        value_scale_(cache_scale<F>(op.cache.value_scales, kv_head_)) {}

  __device__ bool needed() const { return split() < splits_.count(); }

  // Leaves each warp's result in place of its pipeline.
  __device__ void attend() const {
    const Range block_steps = splits_.steps_of(split());
    const int steps = ceil_div(block_steps.size() - warp_index(), kWarps);
    KvReader<Shared, kDecodeStepKeys, kWarps * kDecodeStepKeys> reader(
        op_, segment_, kv_head_, keys_, (block_steps.begin + warp_index()) * kDecodeStepKeys);
    const auto keys_in = [&](int step) {
      return Shared::at(warp_memory(warp_index())).from_row(step % kStages * kStageRows);
    };
    const auto values_in = [&](int step) { return keys_in(step).from_row(kDecodeStepKeys); };
    const auto load = [&](int step) {
      if (step < steps) reader.template load<kWarpSize>(step, keys_in(step), values_in(step));
      commit_copies();
    };

    const float scale = op_.scale * cache_scale<F>(op_.cache.key_scales, kv_head_);

    await_previous_kernel();
    if constexpr (!Shared::kInterleaved) {
      group_.template load<kDecodeQueries, kThreads>(op_.queries, first_query_,
                                                     Queries::at(memory_));
    }
    commit_copies();
#pragma unroll 1
    for (int step = 0; step < kStages; ++step) load(step);
    if constexpr (Shared::kInterleaved) {
      group_.template load_interleaved<kDecodeQueries, kThreads>(op_.queries, first_query_,
                                                                 memory_);
    }
    await_copies<kStages>();
    __syncthreads();

    WarpAttention<F, Shared, 1> warp(Queries::at(memory_), scale);
    for (int step = 0; step < steps; ++step) {
      await_copies<kStages - 1>();
      __syncwarp();
      warp.template attend<kDecodeStepKeys>(keys_in(step), values_in(step), reader.key_of(step),
                                            true, [&](int) { return keys_; });
      __syncwarp();
      load(step + kStages);
    }

    Result& result = warp_result(warp_index());
    warp.finish([&](int query, Softmax softmax, auto for_each_pair) {
      if (query >= queries_) return;
      if (lane_index() % 4 == 0) result.softmaxes[query] = softmax;
      for_each_pair([&](int column, float x, float y) {
        reinterpret_cast<float2*>(result.outs[query])[column / 2] = {x, y};
      });
    });
    __syncthreads();
  }

  // `results` and `arrivals` are shared by the splits of this context.
  __device__ void finish(Result* results, int* arrivals) const {
    const int splits = splits_.count();
    for_each_quad([&](int query, int quad) {
      const Quad merged =
          merge<kWarps>(kWarps, [&](int warp) { return warp_result(warp).get(query, quad); });
      if (splits == 1) return store(query, quad, merged);
      results[split()].set(query, quad, merged);
    });
    if (splits == 1) return;

    __syncthreads();
    if (!__syncthreads_or(threadIdx.x == 0 && arrive_last(arrivals, splits))) return;
    for_each_quad([&](int query, int quad) {
      store(query, quad,
            merge<kMergedSplits>(splits, [&](int i) { return results[i].get(query, quad); }));
    });
  }

 private:
  __device__ static int split() { return blockIdx.y; }

  __device__ std::byte* warp_memory(int warp) const {
    return memory_ + kQueryBytes + warp * kWarpBytes;
  }
  __device__ Result& warp_result(int warp) const {
    return *reinterpret_cast<Result*>(warp_memory(warp));
  }

  template <typename Visit>
  __device__ void for_each_quad(Visit visit) const {
#pragma unroll 1
    for (int i = threadIdx.x; i < queries_ * Result::kQuads; i += kThreads) {
      visit(i / Result::kQuads, i % Result::kQuads);
    }
  }

  __device__ void store(int query, int quad, const Quad& total) const {
    const float normalizer = total.softmax.normalizer() * value_scale_;
    reinterpret_cast<uint2*>(group_.head_in(op_.out, first_query_ + query))[quad] = {
        pack<T>(total.out.x * normalizer, total.out.y * normalizer),
        pack<T>(total.out.z * normalizer, total.out.w * normalizer)};
  }

  const Attention& op_;
  std::byte* memory_;
  int kv_head_;
  Segment segment_;
  QueryGroup<kHeadSize> group_;
  int first_query_;
  int queries_;
  Range keys_;
  ContextSplits splits_;
  float value_scale_;
};

template <typename F, int kWarps>
__global__ __launch_bounds__(kWarps* kWarpSize,
                             F::kFp8 ? 2 : 1) void decode(const __grid_constant__ Attention op,
                                                          const DecodePlan plan,
                                                          Partial<F::kHeadSize>* results,
                                                          int* arrivals) {
  extern __shared__ __align__(128) std::byte memory[];
  admit_next_kernel();
  const DecodeBlock<F, kWarps> block(op, plan, memory);
  // Split 0 is always needed, and awaits the previous kernel on behalf of those that leave.
  if (!block.needed()) return;
  block.attend();
  block.finish(results + blockIdx.x * plan.splits, arrivals + blockIdx.x);
}

template <typename F, int kWarps>
void launch_blocks(const Attention& op, const Launcher& launcher) {
  using Block = DecodeBlock<F, kWarps>;
  using Result = typename Block::Result;
  const DeviceLimits& limits = launcher.limits();
  const DecodePlan plan = plan_decode(op.batch.decode_count, op.heads, limits.sm_count);
  const int contexts = op.batch.decode_count * op.heads.kv_heads * plan.head_tiles;
  Checker("Attention")
      .that(plan.splits == 1 || contexts * plan.splits * sizeof(Result) <= Launcher::kScratchBytes,
            "this GPU has more SMs than the scratch memory has room for");
  // Blocks that start under the kernel before them pair up on the SMs that come free first. With no
  // more blocks than SMs that leaves others idle, so each then asks for more than half of an SM.
  const int alone_bytes =
      limits.is_hopper() ? std::max(Block::kSharedBytes, limits.shared_bytes_per_block / 2 + 1024)
                         : Block::kSharedBytes;
  const Grid grid{.blocks = dim3(contexts, plan.splits),
                  .threads = Block::kThreads,
                  .shared_bytes = F::kFp8 && contexts * plan.splits <= limits.sm_count
                                      ? alone_bytes
                                      : Block::kSharedBytes,
                  .most_shared_bytes = alone_bytes};
  launch("launching decode attention", decode<F, kWarps>, grid, launcher, op, plan,
         reinterpret_cast<Result*>(launcher.scratch().data()), launcher.counters().data());
}

}  // namespace

void launch_decode(const Attention& op, const Launcher& launcher) {
  with_format(op, [&]<typename F>(F) {
    constexpr int kBytes = DecodeBlock<F, kUsualWarps>::kSharedBytes;
    if constexpr (kBytes > kLeastSharedBytes) {
      if (kBytes > launcher.limits().shared_bytes_per_block)
        return launch_blocks<F, kFewerWarps>(op, launcher);
    }
    launch_blocks<F, kUsualWarps>(op, launcher);
  });
}

}  // namespace weft::cuda::attention
