// How attention is dealt out to thread blocks. The host sees counts only; lengths are read on the
// device, which finishes the plan with the same functions.
//
// A block works on the queries that share one KV head. They are numbered row by row, and within a
// row head by head, so that any group size fills the rows of a tensor-core tile.
#pragma once

#include <algorithm>

#include "weft/kernels/core/attention.h"

namespace weft::cuda::attention {

inline constexpr int kPrefillQueries = 128;  // Per block.
inline constexpr int kDecodeQueries = 16;    // Per block: the rows of one mma.
inline constexpr int kDecodeStepKeys = 16;   // Per warp and pipeline stage.

// The most query heads that one of this rank's KV heads can serve.
constexpr int widest_group(const HeadMap& heads) {
  return std::min(heads.group, heads.query_heads);
}

// The first tile of the prefill segment that follows `segments` others with `rows` rows in all.
// Sparing a tile per segment for its ragged end makes this a formula instead of a prefix sum.
constexpr int prefill_tiles_before(int segments, int rows, const HeadMap& heads) {
  return rows * widest_group(heads) / kPrefillQueries + segments;
}

// Of one KV head, the spare ones included.
constexpr int prefill_tiles(const Attention& op) {
  const int decodes = op.batch.decode_count;
  return prefill_tiles_before(op.batch.count - decodes, op.out.rows - decodes, op.heads);
}

struct DecodePlan {
  int head_tiles = 1;      // Blocks that one group of query heads needs.
  int splits = 1;          // Blocks launched for each context.
  int min_split_keys = 0;  // A shorter split is not worth merging.
};

constexpr DecodePlan plan_decode(int sequences, const HeadMap& heads, int sm_count) {
  // One block merges all splits of a context, which must stay a small part of the whole.
  constexpr int kMaxSplits = 64;
  // On an H100, 256 keys take 3.3 us in one block and 3.9 us in two; near 500 keys it is a tie.
  constexpr int kMinSplitKeys = 256;
  // A batch that about fills the GPU unsplit still cuts its long contexts, into a few waves of
  // blocks, so that one long sequence does not finish alone.
  constexpr int kWaves = 4;
  constexpr int kMinWaveSplitKeys = 1024;

  const int head_tiles = ceil_div(widest_group(heads), kDecodeQueries);
  const int unsplit = sequences * heads.kv_heads * head_tiles;
  if (unsplit * kWaves <= sm_count) {
    return {head_tiles, std::min(sm_count / unsplit, kMaxSplits), kMinSplitKeys};
  }
  return {head_tiles, ceil_div(sm_count * kWaves, unsplit), kMinWaveSplitKeys};
}

// A context's steps of kDecodeStepKeys keys, dealt evenly to as many splits as it is worth.
class ContextSplits {
 public:
  constexpr ContextSplits(Range keys, const DecodePlan& plan)
      : steps_{keys.begin / kDecodeStepKeys, ceil_div(keys.end, kDecodeStepKeys)},
        count_(std::clamp(keys.size() / plan.min_split_keys, 1, plan.splits)) {}

  constexpr int count() const { return count_; }
  constexpr Range steps_of(int split) const { return {start_of(split), start_of(split + 1)}; }

 private:
  constexpr int start_of(int split) const { return steps_.begin + steps_.size() * split / count_; }

  Range steps_;
  int count_;
};

}  // namespace weft::cuda::attention
