// Attention for segments of one row, which is bound by reading the cache. A context is split over
// blocks, and a split over warps that each run a pipeline of their own. Warps merge their results
// in shared memory, and the last block to finish merges the splits. Both go in a fixed order.
#include "weft/kernels/cuda/attention/kernels.cuh"
#include "weft/kernels/cuda/attention/plan.h"
#include "weft/kernels/cuda/attention/warp_attention.cuh"
#include "weft/kernels/cuda/clock.cuh"
#include "weft/kernels/cuda/early_loads.h"

namespace weft::cuda::attention {
namespace {

// On an H100 a third stage gains nothing, from one context of 32,000 to 2,048 of 190.
constexpr int kStages = 2;
constexpr int kStageRows = 2 * kDecodeStepKeys;  // Keys, then values.
// The splits of one sequence with 8 KV heads on an H100, so that they merge in one round trip.
constexpr int kMergedSplits = 16;

// Four columns of one query's unnormalized output, over some of the keys.
struct Quad {
  Softmax softmax;
  float4 out = {};
};

// The result of one warp or one split.
template <int kQuads, int kPadding>
struct alignas(32) Partial {
  Softmax softmaxes[kDecodeQueries];
  float4 outs[kDecodeQueries][kQuads + kPadding];

  __device__ Quad get(int query, int quad) const { return {softmaxes[query], outs[query][quad]}; }
  __device__ void set(int query, int quad, const Quad& value) {
    if (quad == 0) softmaxes[query] = value.softmax;
    outs[query][quad] = value.out;
  }
};

// Merges part(0) ... part(count - 1), with kBatch loads in flight. Repeats of the last part, which
// fill a batch, get no weight.
template <int kBatch, typename Part>
__device__ Quad merge(int count, Part part) {
  Quad total;
  for (int first = 0; first < count; first += kBatch) {
    Quad parts[kBatch + 1];
    parts[kBatch] = total;
#pragma unroll
    for (int i = 0; i < kBatch; ++i) parts[i] = part(min(first + i, count - 1));
#pragma unroll
    for (int i = 1; i < kBatch; ++i) {
      if (first + i >= count) parts[i].softmax.reference = -INFINITY;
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
template <typename F>
class DecodeBlock {
  static constexpr int kHeadSize = F::kHeadSize;
  static constexpr int kQuads = kHeadSize / 4;
  using T = typename F::Query;
  using Queries = SharedHeads<kHeadSize>;
  using Shared = SharedHeads<kHeadSize, F::kCacheBytes>;
  // The padding spreads the queries over the banks.
  using WarpResult = Partial<kQuads, 1>;

  static constexpr int kQueryBytes = kDecodeQueries * Queries::kRowBytes;
  static constexpr int kWarpBytes =
      std::max(kStages * kStageRows * Shared::kRowBytes, round_up(sizeof(WarpResult), 128));

 public:
  // Without gaps, which L2 would fill from memory before it served a read.
  using SplitResult = Partial<kQuads, 0>;

  // The plan counts warps whose pipelines hold up to 256 bytes a key. A wider one counts as two.
  static constexpr int kWarpWeight = ceil_div(Shared::kRowBytes, 256);
  static constexpr int kMostWarps = kMaxDecodeWarps / kWarpWeight;
  static constexpr int kLeastWarps = kMostWarps / 2;
  static constexpr int kPipelineBytes = kStages * kStageRows * Shared::kHeadBytes;
  static constexpr int shared_bytes(int warps) { return kQueryBytes + warps * kWarpBytes; }

  __device__ DecodeBlock(const Attention& op, const DecodePlan& plan, std::byte* memory)
      : op_(op),
        memory_(memory),
        warps_(plan.warps),
        kv_head_(blockIdx.x / plan.head_tiles % op.heads.kv_heads),
        segment_(op.batch.segments[blockIdx.x / plan.head_tiles / op.heads.kv_heads]),
        group_(op, segment_, kv_head_),
        first_query_(blockIdx.x % plan.head_tiles * kDecodeQueries),
        queries_(max(min(group_.size() - first_query_, kDecodeQueries), 0)),
        keys_(group_.keys_of(0)),
        splits_(keys_, plan),
        value_scale_(cache_scale<F>(op.cache.value_scales, kv_head_)),
        out_(held(reinterpret_cast<uint2*>(group_.head_in(op.out, first_query_)))) {}

  __device__ bool needed() const { return split() < splits_.count(); }

  // Leaves each warp's result in place of its pipeline. The warps fill theirs one after the other,
  // `period_ns` apart for each split of the context, and wait only for the newest key.
  __device__ void attend(int period_ns) const {
    const Range block_steps = splits_.steps_of(split());
    const int steps = ceil_div(block_steps.size() - warp_index(), warps_);
    KvReader<Shared, kDecodeStepKeys, Reuse::kNone> reader(
        op_, segment_, kv_head_, keys_, (block_steps.begin + warp_index()) * kDecodeStepKeys,
        warps_ * kDecodeStepKeys);
    const Shared pipeline = Shared::at(warp_memory(warp_index()));
    const auto keys_in = [&](unsigned step) {
      return Shared{held(pipeline.from_row(step % kStages * kStageRows).address)};
    };
    const auto load = [&](int step, Shared keys) {
      if (step < steps) reader.template load<kWarpSize>(step, keys, keys.from_row(kDecodeStepKeys));
      commit_copies();
    };

    const float scale = op_.scale * cache_scale<F>(op_.cache.key_scales, kv_head_);
    const auto* queries =
        held(reinterpret_cast<const uint4*>(group_.head_in(op_.queries, first_query_)));
    Metronome(warp_index() * splits_.count() * period_ns).await_beat();
#pragma unroll 1
    for (int step = 0; step < kStages; ++step) {
      const bool has_newest_key = reader.key_of(step) + kDecodeStepKeys >= keys_.end;
      if (step < steps && has_newest_key) await_previous_kernel();
      load(step, keys_in(step));
    }
    await_previous_kernel();
    admit_next_kernel();
    load_queries(queries);
    __syncthreads();

    WarpAttention<F, Shared, 1> warp(op_, Queries::at(memory_), scale);
    const auto keys_of = [&](int /*query*/) { return keys_; };
    const auto bias_of = [&](int query, int key) {
      return group_.bias_of(op_.alibi, first_query_ + query, key);
    };
    for (int step = 0; step < steps; ++step) {
      const Shared keys = keys_in(step);
      await_copies<kStages - 1>();
      __syncwarp();
      warp.template attend<kDecodeStepKeys>(keys, keys.from_row(kDecodeStepKeys),
                                            reader.key_of(step), true, keys_of, bias_of);
      __syncwarp();
      load(step + kStages, keys);
    }

    WarpResult& result = warp_result(warp_index());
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
  __device__ void finish(SplitResult* results, int* arrivals) const {
    const int splits = splits_.count();
    for_each_quad([&](int query, int quad) {
      const Quad merged =
          merge<kMostWarps>(warps_, [&](int warp) { return warp_result(warp).get(query, quad); });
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
  __device__ WarpResult& warp_result(int warp) const {
    return *reinterpret_cast<WarpResult*>(warp_memory(warp));
  }

  // In the order of the keys' columns, with zeros for the queries that it lacks.
  __device__ void load_queries(const uint4* from) const {
    constexpr int kRuns = kHeadSize / 16;
#pragma unroll
    for (int pass = 0; pass < ceil_div(kDecodeQueries * kRuns, kLeastWarps * kWarpSize); ++pass) {
      const unsigned run = pass * blockDim.x + threadIdx.x;
      const int query = run / kRuns;
      if (query >= kDecodeQueries) return;
      const uint4 a = query < queries_ ? from[2 * run] : uint4{};
      const uint4 b = query < queries_ ? from[2 * run + 1] : uint4{};
      const auto chunk = [&](int i) -> uint4& {
        return *reinterpret_cast<uint4*>(memory_ + Queries::offset_of(query, run % kRuns * 2 + i));
      };
      chunk(0) = Shared::kInterleaved ? uint4{a.x, a.z, b.x, b.z} : a;
      chunk(1) = Shared::kInterleaved ? uint4{a.y, a.w, b.y, b.w} : b;
    }
  }

  template <typename Visit>
  __device__ void for_each_quad(Visit visit) const {
#pragma unroll 1
    for (unsigned i = threadIdx.x; i < queries_ * kQuads; i += blockDim.x) {
      visit(i / kQuads, i % kQuads);
    }
  }

  __device__ void store(int query, int quad, const Quad& total) const {
    const float normalizer = total.softmax.normalizer() * value_scale_;
    out_[query * kQuads + quad] = {pack<T>(total.out.x * normalizer, total.out.y * normalizer),
                                   pack<T>(total.out.z * normalizer, total.out.w * normalizer)};
  }

  const Attention& op_;
  std::byte* memory_;
  int warps_;
  int kv_head_;
  Segment segment_;
  QueryGroup<kHeadSize> group_;
  int first_query_;
  int queries_;
  Range keys_;
  ContextSplits splits_;
  float value_scale_;
  uint2* out_;  // Of its first query. The others follow.
};

// Half of the registers, which leaves the others to a second block or to the next product. The
// sums of wide heads do not fit in that.
template <typename F>
__global__ __launch_bounds__(kMaxDecodeWarps* kWarpSize, F::kWide ? 1 : 2) void decode(
    const __grid_constant__ Attention op, const DecodePlan plan, int period_ns,
    typename DecodeBlock<F>::SplitResult* results, int* arrivals) {
  extern __shared__ __align__(128) std::byte memory[];
  const DecodeBlock<F> block(op, plan, memory);
  // Split 0 is always needed, and awaits the previous kernel on behalf of those that leave.
  if (!block.needed()) return;
  block.attend(period_ns);
  block.finish(results + blockIdx.x * plan.splits, arrivals + blockIdx.x);
}

template <typename F>
void launch_blocks(const Attention& op, const Launcher& launcher) {
  using Block = DecodeBlock<F>;
  using Result = typename Block::SplitResult;
  const DeviceLimits& limits = launcher.limits();
  DecodePlan plan = plan_decode(op.batch.decode_count, op.heads, limits.sm_count);
  // Compute capabilities 8.6 and 8.9 have room for fewer pipelines.
  const int most_warps = Block::shared_bytes(Block::kMostWarps) <= limits.shared_bytes_per_block
                             ? Block::kMostWarps
                             : Block::kLeastWarps;
  plan.warps = std::min(plan.warps / Block::kWarpWeight, most_warps);
  const int contexts = op.batch.decode_count * op.heads.kv_heads * plan.head_tiles;
  Checker("Attention")
      .that(plan.splits == 1 || contexts * plan.splits * sizeof(Result) <= Launcher::kScratchBytes,
            "this GPU has more SMs than the scratch memory has room for");
  // Blocks that start under the kernel before them pair up on the SMs that come free first. With no
  // more blocks than SMs that leaves others idle, so each then asks for more than half of an SM.
  const int alone_bytes =
      std::max(Block::shared_bytes(most_warps),
               limits.is_hopper() ? limits.shared_bytes_per_block / 2 + 1024 : 0);
  const bool alone = plan.splits <= plan.filling_splits;
  const Grid grid{.blocks = dim3(contexts, plan.splits),
                  .threads = dim3(plan.warps * kWarpSize),
                  .shared_bytes = alone ? alone_bytes : Block::shared_bytes(plan.warps),
                  .most_shared_bytes = alone_bytes};
  const int period_ns =
      alone && limits.is_hopper() ? early_load_period_ns(contexts * Block::kPipelineBytes) : 0;
  launch("launching decode attention", decode<F>, grid, launcher, op, plan, period_ns,
         reinterpret_cast<Result*>(launcher.scratch().data()), launcher.counters().data());
}

}  // namespace

void launch_decode(const Attention& op, const Launcher& launcher) {
  with_format(op, [&]<typename F>(F) { launch_blocks<F>(op, launcher); });
}

}  // namespace weft::cuda::attention
