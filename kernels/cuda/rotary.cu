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
// With three, one block covers the 48 heads of 128 that a token has in most 7B and 8B models. Few
// tokens take one, and more blocks: on an H100, a lone token then needs 1.2 us in place of 2.1.
constexpr int kMostHeadsPerThread = 3;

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

__device__ int kv_head_of(const HeadMap& map, int head) {
  return head - map.query_heads - (part_of(map, head) == 2 ? map.kv_heads : 0);
}

// Of a head of keys or values.
__device__ float cache_scale(const RotateAndCache& op, int head) {
  const float* scales = part_of(op.heads, head) == 1 ? op.cache.key_scales : op.cache.value_scales;
  return scales != nullptr ? scales[kv_head_of(op.heads, head)] : 1;
}

// Where a head of keys or values goes. A Unit holds the elements of a packet.
template <typename Unit>
__device__ Unit* in_cache(const RotateAndCache& op, int slot, int head) {
  const HeadMap& map = op.heads;
  const std::int64_t page = slot / kKvBlockTokens * map.kv_heads + kv_head_of(map, head);
  return static_cast<Unit*>(part_of(map, head) == 1 ? op.cache.keys : op.cache.values) +
         (page * kKvBlockTokens + slot % kKvBlockTokens) * (map.head_size / kPacketSize);
}

// Which cache a kernel for floats writes. The one for sums finds out as it runs.
enum class Form : std::uint8_t { kHalves, kFp8, kSums };

// `lanes` is the length of a run: the packets of a head, rounded up to a power of two.
template <typename Half, bool kNormalizes, Form kForm>
__global__ __launch_bounds__(kThreads) void rotate_and_cache(
    const __grid_constant__ RotateAndCache op, int lanes, int heads_per_thread) {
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
  const auto head_at = [&](int i) { return (i * gridDim.y + blockIdx.y) * runs + thread / lanes; };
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
  constexpr bool kSums = kForm == Form::kSums;
  const bool fp8 = kSums ? op.cache.dtype == DType::kF8 : kForm == Form::kFp8;
  float scales[kMostHeadsPerThread] = {};
#pragma unroll
  for (int i = 0; i < kMostHeadsPerThread; ++i) {
    if (fp8 && holds(head_at(i)) && head_at(i) >= map.query_heads)
      scales[i] = cache_scale(op, head_at(i));
  }
  await_previous_kernel();

  const int position = thread < pairs ? op.positions[row] : 0;
  const int slot = op.cache_slots[row];
  Packet inputs[kMostHeadsPerThread] = {};
#pragma unroll
  for (int i = 0; i < kMostHeadsPerThread; ++i) {
    if (kSums || !holds(head_at(i))) continue;
    inputs[i] = row_of<Half>(op.qkv, row)[head_at(i) * packets + packet];
  }
  const bool halves = op.rotary.pairing == Rotary::Pairing::kHalves;
  const int gap = halves ? pairs : 1;  // Between partners.
  if (thread < pairs) {
    const float2 turn = turn_by(static_cast<float>(position) * frequency);
    const float magnitude = op.rotary.magnitude;
    const int first = halves ? thread : 2 * thread;
    turns[first] = {magnitude * turn.x, -magnitude * turn.y};
    turns[first + gap] = {magnitude * turn.x, magnitude * turn.y};
  }
  __syncthreads();

#pragma unroll
  for (int i = 0; i < kMostHeadsPerThread; ++i) {
    if (i == heads_per_thread) break;
    const int head = head_at(i);
    const bool is_query = head < map.query_heads;
    const bool is_value = head >= map.query_heads + map.kv_heads;
    Floats x = kSums && holds(head) ? dequantized(op, row, head, head * packets + packet)
                                    : widen<Half>(inputs[i]);

    if constexpr (kNormalizes) {
      const float squares = reduce_lanes(fold(Sum(), 0, x * x), Sum(), lanes);
      if (!is_value && (is_query ? op.query_norm.kind : op.key_norm.kind) != NormKind::kNone) {
        const float epsilon = is_query ? op.query_norm.epsilon : op.key_norm.epsilon;
        const float offset = is_query ? op.query_norm.weight_offset : op.key_norm.weight_offset;
        const Floats weights = widen<Half>(is_query ? query_weight : key_weight);
        x = x * rsqrtf(squares / map.head_size + epsilon) *
            cuda::map([=](float weight) { return offset + weight; }, weights);
      }
    }

    const int rotated = is_value ? 0 : 2 * pairs;
    // Partners meet in shared memory, since `pairs` need not be a multiple of a packet.
#pragma unroll
    for (int j = 0; j < kPacketSize; ++j) staged.slots[j][thread] = x[j];
    __syncwarp();
#pragma unroll
    for (int j = 0; j < kPacketSize; ++j) {
      const int element = packet * kPacketSize + j;
      if (element >= rotated) continue;
      const bool is_first = halves ? element < pairs : j % 2 == 0;
      const float partner = staged[thread * kPacketSize + j + (is_first ? gap : -gap)];
      const float2 turn = turns.slots[j][packet];
      x[j] = x[j] * turn.x + partner * turn.y;
    }
    __syncwarp();

    if (!holds(head) || (!is_query && slot < 0)) continue;
    if (fp8 && !is_query) {
      const Quantizer quantizer(DType::kF8, scales[i]);
      in_cache<uint2>(op, slot, head)[packet] = quantizer(quantizer.saturated(x));
    } else {
      Packet* const to =
          is_query ? row_of<Half>(op.qkv, row) + head * packets : in_cache<Packet>(op, slot, head);
      to[packet] = narrow<Half>(x);
    }
  }
}

template <typename Half>
auto kernel_for(const RotateAndCache& op) {
  if (op.sums.present()) return &rotate_and_cache<Half, true, Form::kSums>;
  const bool fp8 = op.cache.dtype == DType::kF8;
  if (op.query_norm.kind != NormKind::kNone || op.key_norm.kind != NormKind::kNone) {
    return fp8 ? &rotate_and_cache<Half, true, Form::kFp8>
               : &rotate_and_cache<Half, true, Form::kHalves>;
  }
  return fp8 ? &rotate_and_cache<Half, false, Form::kFp8>
             : &rotate_and_cache<Half, false, Form::kHalves>;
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
    const auto lanes = static_cast<int>(std::bit_ceil<unsigned>(size / kPacketSize));
    const int passes = ceil_div(op.qkv.cols / size, kThreads / lanes);
    const bool few = op.qkv.rows * passes <= launcher.limits().sm_count;
    const int heads_per_thread = few ? 1 : kMostHeadsPerThread;
    const int blocks = ceil_div(passes, heads_per_thread);
    launch("launching RotateAndCache", kernel_for<Half>(op),
           {.blocks = dim3(op.qkv.rows, blocks), .threads = kThreads}, launcher, op, lanes,
           heads_per_thread);
  });
}

}  // namespace weft::cuda
