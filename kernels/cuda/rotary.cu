// A block takes the heads of one token. A run of lanes holds a head, one packet in each lane.
#include <bit>
#include <numbers>

#include "weft/kernels/cuda/ops.h"
#include "weft/kernels/cuda/packet.cuh"
#include "weft/kernels/cuda/quantize.cuh"
#include "weft/kernels/cuda/row_team.cuh"

namespace weft::cuda {
namespace {

constexpr int kMaxHeadSize = kWarpSize * kPacketSize;
constexpr int kThreads = kMaxHeadSize;
// With three, one block covers the 48 heads of 128 that a token has in most 7B and 8B models.
constexpr int kHeadsPerThread = 3;

// Shared memory indexed by [element of a packet][packet], which is free of bank conflicts.
template <typename T, int kPackets>
struct ByElement {
  T slots[kPacketSize][kPackets];

  __device__ T& operator[](unsigned element) {
    return slots[element % kPacketSize][element / kPacketSize];
  }
};

// (cos, sin). Angles pass 100,000, so whole turns are taken off in double precision.
__device__ float2 turn_by(float angle) {
  const double half_turns = angle * std::numbers::inv_pi;
  float2 turn;
  sincospif(static_cast<float>(half_turns - 2 * rint(half_turns / 2)), &turn.y, &turn.x);
  return turn;
}

template <typename Half>
__device__ Packet weight_of(const Norm& norm, int packet) {
  return norm.kind == NormKind::kNone ? Packet{} : row_of<Half>(norm.weight, 0)[packet];
}

// Heads are counted through the queries, the keys and the values, which are parts 0, 1 and 2.
__device__ int part_of(const HeadMap& map, int head) {
  return (head >= map.query_heads) + (head >= map.query_heads + map.kv_heads);
}

__device__ Floats dequantized(const RotateAndCache& op, int row, int head, int index) {
  const InputScale& scale = op.sum_scales[part_of(op.heads, head)];
  return widen<std::int32_t>(row_of<std::int32_t, SumPacket>(op.sums, row)[index]) *
         ((scale.per_row != nullptr ? scale.per_row[row] : 1) * scale.global);
}

// Writes packet `packet` of a head of keys or values.
template <typename Half>
__device__ void store_in_cache(const RotateAndCache& op, int slot, int head, int packet,
                               const Floats& x) {
  const HeadMap& heads = op.heads;
  const bool is_key = part_of(heads, head) == 1;
  const int kv_head = head - heads.query_heads - (is_key ? 0 : heads.kv_heads);
  const std::int64_t page = slot / kKvBlockTokens * heads.kv_heads + kv_head;
  const std::int64_t index =
      (page * kKvBlockTokens + slot % kKvBlockTokens) * (heads.head_size / kPacketSize) + packet;
  void* const array = is_key ? op.cache.keys : op.cache.values;
  if (op.cache.dtype != DType::kF8) {
    static_cast<Packet*>(array)[index] = narrow<Half>(x);
    return;
  }
  const float* const scales = is_key ? op.cache.key_scales : op.cache.value_scales;
  const float scale = scales != nullptr ? scales[kv_head] : 1;
  static_cast<uint2*>(array)[index] = to_fp8(map([=](float value) { return value / scale; }, x));
}

// `lanes` is the length of a run: the packets of a head, rounded up to a power of two.
template <typename Half, bool kNormalizes, bool kSums>
__global__ __launch_bounds__(kThreads) void rotate_and_cache(
    const __grid_constant__ RotateAndCache op, int lanes) {
  __shared__ ByElement<float2, kWarpSize> turns;
  __shared__ ByElement<float, kThreads> staged;
  admit_next_kernel();

  const HeadMap& map = op.heads;
  const int pairs = op.rotary.pairs;
  const int row = blockIdx.x;
  const int thread = threadIdx.x;
  const int packets = map.head_size / kPacketSize;
  const int packet = thread & (lanes - 1);
  const int runs = kThreads / lanes;
  const auto head_at = [&](int i) {
    return (blockIdx.y * kHeadsPerThread + i) * runs + thread / lanes;
  };
  const auto holds = [&](int head) {
    return packet < packets && head < map.query_heads + 2 * map.kv_heads;
  };

  const float frequency = thread < pairs ? op.rotary.frequencies[thread] : 0;
  Packet query_weight{};
  Packet key_weight{};
  if (kNormalizes && packet < packets) {
    query_weight = weight_of<Half>(op.query_norm, packet);
    key_weight = weight_of<Half>(op.key_norm, packet);
  }
  await_previous_kernel();

  const int position = thread < pairs ? op.positions[row] : 0;
  const int slot = op.cache_slots[row];
  Packet inputs[kHeadsPerThread] = {};
#pragma unroll
  for (int i = 0; i < kHeadsPerThread; ++i) {
    if (!kSums && holds(head_at(i)))
      inputs[i] = row_of<Half>(op.qkv, row)[head_at(i) * packets + packet];
  }
  if (thread < pairs) {
    const float2 turn = turn_by(static_cast<float>(position) * frequency);
    turns[thread] = {turn.x, -turn.y};
    turns[thread + pairs] = turn;
  }
  __syncthreads();

#pragma unroll
  for (int i = 0; i < kHeadsPerThread; ++i) {
    const int head = head_at(i);
    const bool is_query = head < map.query_heads;
    const bool is_value = head >= map.query_heads + map.kv_heads;
    const Floats input = kSums && holds(head) ? dequantized(op, row, head, head * packets + packet)
                                              : widen<Half>(inputs[i]);
    Floats x = input;

    if constexpr (kNormalizes) {
      const float squares = reduce_lanes(fold(Sum(), 0, x * x), Sum(), lanes);
      if ((is_query ? op.query_norm.kind : op.key_norm.kind) != NormKind::kNone) {
        const float epsilon = is_query ? op.query_norm.epsilon : op.key_norm.epsilon;
        x = x * rsqrtf(squares / map.head_size + epsilon) *
            widen<Half>(is_query ? query_weight : key_weight);
      }
    }

    // Partners meet in shared memory, since `pairs` need not be a multiple of a packet.
#pragma unroll
    for (int j = 0; j < kPacketSize; ++j) staged.slots[j][thread] = x[j];
    __syncwarp();
#pragma unroll
    for (int j = 0; j < kPacketSize; ++j) {
      const int element = packet * kPacketSize + j;
      if (element >= 2 * pairs) continue;
      const float partner = staged[thread * kPacketSize + j + (element < pairs ? pairs : -pairs)];
      const float2 turn = turns.slots[j][packet];
      x[j] = x[j] * turn.x + partner * turn.y;
    }
    __syncwarp();

    if (!holds(head)) continue;
    if (is_query) {
      row_of<Half>(op.qkv, row)[head * packets + packet] = narrow<Half>(x);
    } else if (slot >= 0) {
      store_in_cache<Half>(op, slot, head, packet, is_value ? input : x);
    }
  }
}

}  // namespace

void run(const RotateAndCache& op, Launcher& launcher) {
  if (op.qkv.bytes() == 0) return;
  const Checker checker("RotateAndCache");
  const int size = op.heads.head_size;
  checker.that(size % kPacketSize == 0 && size <= kMaxHeadSize,
               "CUDA takes head sizes that are multiples of 8, up to 256");
  with_half_type(checker, op.qkv.dtype, [&]<typename Half>(Half) {
    checker.aligned("qkv", op.qkv);
    check_packets(checker, "sums", op.sums);
    check_packets(checker, "query_norm.weight", op.query_norm.weight);
    check_packets(checker, "key_norm.weight", op.key_norm.weight);
    for (void* cache : {op.cache.keys, op.cache.values}) {
      checker.aligned("the cache", Matrix::dense(cache, op.cache.dtype, 1, kKvBlockTokens * size));
    }
    const bool normalizes =
        op.query_norm.kind != NormKind::kNone || op.key_norm.kind != NormKind::kNone;
    const auto lanes = static_cast<int>(std::bit_ceil<unsigned>(size / kPacketSize));
    const int blocks = ceil_div(op.qkv.cols / size, kThreads / lanes * kHeadsPerThread);
    // One kernel serves sums with norms and without.
    const auto kernel = op.sums.present() ? rotate_and_cache<Half, true, true>
                        : normalizes      ? rotate_and_cache<Half, true, false>
                                          : rotate_and_cache<Half, false, false>;
    launch("launching RotateAndCache", kernel,
           {.blocks = dim3(op.qkv.rows, blocks), .threads = kThreads}, launcher, op, lanes);
  });
}

}  // namespace weft::cuda
