// Attention for segments of many rows, before Hopper. A block takes one tile of queries through all
// its keys; its warps share each tile of keys, and the next one loads meanwhile.
#include "weft/kernels/cuda/attention/kernels.cuh"
#include "weft/kernels/cuda/attention/plan.h"
#include "weft/kernels/cuda/attention/warp_attention.cuh"

namespace weft::cuda::attention {
namespace {

template <typename F>
struct Layout {
  // Two mma tiles per warp halve the reads of K and V from shared memory, and their sums just fit
  // the registers. On an H100, 4,096 tokens with 32/8 heads of 128 run at 376 TFLOP/s; at 369 with
  // 32 keys a step, and at 367 with one block of twice the queries.
  static constexpr int kRowTiles = F::kWide ? 1 : 2;
  static constexpr int kBlocksPerSm = F::kWide ? 1 : 2;
  static constexpr int kStepKeys = F::kWide ? 16 : 64;  // As many as fit in 99 KB.
  static constexpr int kPieceKeys = std::min(kStepKeys, kKvBlockTokens);
  static constexpr int kWarpQueries = 16 * kRowTiles;
  static constexpr int kThreads = kPrefillQueries / kWarpQueries * kWarpSize;
  static constexpr int kStageRows = 2 * kStepKeys;  // Keys, then values.

  // After the queries come two stages. With FP8 the first has 16 bits, and copies arrive in the
  // second: every warp needs every element, so the block widens each just once. The 4,096 tokens
  // above then take 422 us against 359, or 477 if each warp widens for itself.
  using Wide = SharedHeads<F::kHeadSize>;
  using Stored = SharedHeads<F::kHeadSize, F::kCacheBytes>;
  static constexpr int kFirstStage = kPrefillQueries * Wide::kRowBytes;
  static constexpr int kSecondStage = kFirstStage + kStageRows * Wide::kRowBytes;
  static constexpr int kBytes = kSecondStage + kStageRows * Stored::kRowBytes;
};

// One thread's share of a stage on its way from FP8 to 16 bits: the chunks that it copied itself.
template <typename F>
class WidenedShare {
  static constexpr int kStageRows = Layout<F>::kStageRows;

 public:
  __device__ explicit WidenedShare(const std::byte* stored) {
    share_.template for_each<kStageRows>([&](int rows, int offset) {
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const uint2 words = reinterpret_cast<const uint2*>(stored + offset)[half(i)];
        chunks_[rows / Share::kRowsPerPass][i] = rows < kStageRows / 2
                                                     ? widen<typename F::Query>(words)
                                                     : widen<typename F::Value>(words);
      }
    });
  }

  __device__ void store(std::byte* wide) const {
    using Wide = typename Layout<F>::Wide;
    share_.template for_each<kStageRows>([&](int rows, int /*offset*/) {
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const int offset = Wide::offset_of(share_.first_row, 2 * share_.chunk + half(i));
        *reinterpret_cast<uint4*>(wide + offset + rows * Wide::kRowBytes) =
            chunks_[rows / Share::kRowsPerPass][i];
      }
    });
  }

 private:
  using Share = ChunkShare<typename Layout<F>::Stored, Layout<F>::kThreads>;
  static_assert(Share::kRowsPerPass % 8 == 0 && Layout<F>::kPieceKeys % Share::kRowsPerPass == 0);

  // Threads differ in which half of a chunk they take first, so that they meet in no bank.
  __device__ int half(int i) const { return (i + share_.chunk / 4 + threadIdx.x / 8) % 2; }

  template <typename T>
  __device__ static uint4 widen(uint2 words) {
    return {widen_pair<T, 0, 1>(words.x), widen_pair<T, 2, 3>(words.x),
            widen_pair<T, 0, 1>(words.y), widen_pair<T, 2, 3>(words.y)};
  }

  Share share_;
  uint4 chunks_[kStageRows / Share::kRowsPerPass][2];
};

struct Tile {
  Segment segment;
  int first_query;  // Past the segment's end for a spare tile.
};

template <int kThreads>
__device__ Tile find_tile(const Attention& op, int index) {
  const Segment* segments = op.batch.segments + op.batch.decode_count;
  const int count = op.batch.count - op.batch.decode_count;
  const auto start_of = [&](int i) {
    return prefill_tiles_before(i, segments[i].first_row - segments[0].first_row, op.heads);
  };
  int owner = -1;
  for (int first = 0; first < count; first += kThreads) {
    const int i = first + threadIdx.x;
    owner += __syncthreads_count(i < count && start_of(i) <= index);
  }
  return {segments[owner], (index - start_of(owner)) * kPrefillQueries};
}

// Lays a warp's result out as rows in shared memory, from where it can leave in whole chunks.
template <typename F, typename Shared, int kRowTiles>
__device__ void stage(WarpAttention<F, Shared, kRowTiles>& warp, float value_scale,
                      std::byte* rows) {
  warp.finish([&](int query, Softmax softmax, auto for_each_pair) {
    const float normalizer = softmax.normalizer() * value_scale;
    for_each_pair([&](int column, float x, float y) {
      std::byte* chunk = rows + Shared::offset_of(query, column / 8);
      reinterpret_cast<std::uint32_t*>(chunk)[column % 8 / 2] =
          pack<typename F::Query>(x * normalizer, y * normalizer);
    });
  });
}

template <typename F>
__global__ __launch_bounds__(Layout<F>::kThreads, Layout<F>::kBlocksPerSm) void prefill(
    const __grid_constant__ Attention op) {
  constexpr int kThreads = Layout<F>::kThreads;
  constexpr int kWarpQueries = Layout<F>::kWarpQueries;
  constexpr int kStepKeys = Layout<F>::kStepKeys;
  constexpr int kPieceKeys = Layout<F>::kPieceKeys;
  using Shared = typename Layout<F>::Wide;
  using Stored = typename Layout<F>::Stored;
  extern __shared__ __align__(128) std::byte memory[];
  const auto keys_in = [&](int step) {
    return Shared::at(memory).from_row(kPrefillQueries + (F::kFp8 ? 0 : step & 1) * 2 * kStepKeys);
  };
  const auto copies_in = [&](int step) {
    return F::kFp8 ? Stored::at(memory + Layout<F>::kSecondStage) : Stored{keys_in(step).address};
  };

  admit_next_kernel();
  // Backwards, since a segment's last tiles have the most keys and should not start last.
  const int index = gridDim.x - 1 - blockIdx.x;
  const int kv_head = index % op.heads.kv_heads;
  const Tile tile = find_tile<kThreads>(op, index / op.heads.kv_heads);
  const QueryGroup<F::kHeadSize> group(op, tile.segment, kv_head);
  await_previous_kernel();
  if (tile.first_query >= group.size()) return;

  const Range oldest = group.keys_of(tile.first_query);
  const Range newest = group.keys_of(min(tile.first_query + kPrefillQueries, group.size()) - 1);
  const int first_key = oldest.begin / kStepKeys * kStepKeys;
  const int steps = ceil_div(newest.end - first_key, kStepKeys);
  KvReader<Stored, kPieceKeys> reader(op, tile.segment, kv_head, {oldest.begin, newest.end},
                                      first_key);
  const auto load = [&](int step) {
    constexpr int kPieces = kStepKeys / kPieceKeys;
#pragma unroll
    for (int i = 0; i < kPieces; ++i) {
      const Stored keys = copies_in(step).from_row(i * kPieceKeys);
      reader.template load<kThreads>(step * kPieces + i, keys, keys.from_row(kStepKeys));
    }
    commit_copies();
  };

  const int first_query = tile.first_query + warp_index() * kWarpQueries;
  std::byte* warp_memory = memory + warp_index() * kWarpQueries * Shared::kRowBytes;
  group.template load<kWarpQueries, kWarpSize>(op.queries, first_query, Shared::at(warp_memory));
  load(0);
  WarpAttention<F, Shared, Layout<F>::kRowTiles> warp(
      op, Shared::at(warp_memory), op.scale * cache_scale<F>(op.cache.key_scales, kv_head));
  const auto keys_of = [&](int query) { return group.keys_of(first_query + query); };
  const auto bias_of = [&](int query, int key) {
    return group.bias_of(op.alibi, first_query + query, key);
  };
  for (int step = 0; step < steps; ++step) {
    await_copies<0>();
    if constexpr (F::kFp8) {
      const WidenedShare<F> share(memory + Layout<F>::kSecondStage);
      __syncthreads();
      share.store(memory + Layout<F>::kFirstStage);
    }
    __syncthreads();
    if (step + 1 < steps) load(step + 1);
    const int key = first_key + step * kStepKeys;
    const bool on_edge = key < newest.begin || key + kStepKeys > oldest.end;
    warp.template attend<kStepKeys>(keys_in(step), keys_in(step).from_row(kStepKeys), key, on_edge,
                                    keys_of, bias_of);
  }
  await_copies<0>();  // Padding takes no step, so its queries may still be on their way.
  __syncwarp();
  stage(warp, cache_scale<F>(op.cache.value_scales, kv_head), warp_memory);
  __syncwarp();
  group.template store<kWarpQueries>(warp_memory, first_query, op.out);
}

}  // namespace

void launch_prefill(const Attention& op, const Launcher& launcher) {
  with_format(op, [&]<typename F>(F) {
    const Grid grid{.blocks = dim3(prefill_tiles(op) * op.heads.kv_heads),
                    .threads = Layout<F>::kThreads,
                    .shared_bytes = Layout<F>::kBytes};
    launch("launching prefill attention", prefill<F>, grid, launcher, op);
  });
}

}  // namespace weft::cuda::attention
