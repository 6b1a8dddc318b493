// Causal attention over a paged KV cache, and the operator that fills the cache.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "weft/kernels/core/matrix.h"
#include "weft/kernels/core/norm.h"

namespace weft {

inline constexpr int kKvBlockTokens = 32;

// One layer's cache. Both arrays are [blocks][kv_heads][kKvBlockTokens][head_size]. Slots past a
// sequence's end hold what an earlier owner left, NaN included, and must not affect a result.
struct KvCache {
  void* keys = nullptr;
  void* values = nullptr;
  DType dtype = DType::kBF16;  // The queries', or FP8.
  int blocks = 0;
  // Optional [kv_heads] each, for FP8, which stores x / scale, saturated. Absent, they are 1.
  const float* key_scales = nullptr;
  const float* value_scales = nullptr;
};

// The heads of one rank. Its query heads are a run of the model's that may start and end inside a
// group, so its first and last KV heads may serve fewer than `group` of them. Both counts may be 0.
struct HeadMap {
  int query_heads = 0;
  int kv_heads = 0;
  int head_size = 0;
  int group = 1;   // Query heads per KV head in the whole model.
  int offset = 0;  // Query heads of the first group that earlier ranks hold.

  constexpr int kv_head_of(int query_head) const { return (query_head + offset) / group; }
  constexpr Range query_heads_of(int kv_head) const {
    const int first = kv_head * group - offset;
    return {std::max(first, 0), std::min(first + group, query_heads)};
  }
};

// Rotates the first 2 * pairs elements of a head, pair i by the float32 angle
// position * frequencies[i], and multiplies them by `magnitude`.
struct Rotary {
  enum class Pairing : std::uint8_t {
    kHalves,      // (i, i + pairs), as GPT-NeoX and Llama have it.
    kNeighbours,  // (2i, 2i + 1), as GPT-J has it.
  };

  const float* frequencies = nullptr;
  int pairs = 0;  // 0 for models with learned positions or ALiBi.
  Pairing pairing = Pairing::kHalves;
  float magnitude = 1;
};

// Normalizes (per head) and rotates queries and keys, then writes the queries back in place and
// the keys and values into the cache.
struct RotateAndCache {
  Matrix qkv;  // [M, (query_heads + 2 * kv_heads) * head_size]: queries, keys, values.
  HeadMap heads;
  Norm query_norm{};  // kNone, or kRms of width head_size without a bias.
  Norm key_norm{};
  Rotary rotary{};
  const std::int32_t* positions = nullptr;  // [M]
  // [M]: block * kKvBlockTokens + offset. Negative for a padding row, which writes no KV.
  const std::int32_t* cache_slots = nullptr;
  KvCache cache;
  // Optional int32, shaped as qkv and read in its place, with a scale each for queries, keys and
  // values.
  Matrix sums{};
  std::array<InputScale, 3> sum_scales{};
};

// Consecutive rows that are the newest tokens of one sequence.
struct Segment {
  std::int32_t first_row = 0;
  std::int32_t rows = 0;
  // Keys in the cache, these rows' own included: row i has position context - rows + i.
  // 0 marks a padding row, whose output is zeros.
  std::int32_t context = 0;
  std::int32_t first_block = 0;  // Where the sequence's blocks start in the block table.
};

// The rows of a batch as segments, in row order. Lengths live in device memory, so a launch that
// was captured in a graph serves any context. Kernels fetch segments and block table early, so
// these are written by copies, never by an operator that is still in flight on the stream.
struct SegmentList {
  const Segment* segments = nullptr;
  int count = 0;
  // The first segments have one row each; the rest have any number. Kernels fetch early all but the
  // newest key and value of the first, so no operator that is still in flight may write those.
  int decode_count = 0;
  const std::int32_t* block_table = nullptr;
};

// Subtracts slopes[head] * distance from a score, where the key lies `distance` before the query.
struct Alibi {
  const float* slopes = nullptr;  // Optional [query_heads].
  bool square_root = false;       // Of the distance, in its place.
};

// out = softmax(scores) * V over the keys at or before each row's position. The scores are
// scale * q * transpose(K), then capped, then biased.
struct Attention {
  Matrix queries;  // [M, query_heads * head_size]
  HeadMap heads;
  KvCache cache;
  SegmentList batch;
  float scale = 1;
  int window = 0;      // If positive, position i sees only the keys after i - window.
  float soft_cap = 0;  // If positive, a score x becomes soft_cap * tanh(x / soft_cap).
  Alibi alibi{};
  Matrix out;         // Shaped as the queries.
  int sm_budget = 0;  // As in Gemm. It binds the kernel whose blocks stay, for prefill on Hopper.
};

// The positions that a row at `position` attends to.
constexpr Range visible_keys(int position, int window) {
  return {window > 0 ? std::max(position + 1 - window, 0) : 0, position + 1};
}

void check(const RotateAndCache& op);
void check(const Attention& op);

}  // namespace weft
