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
inline constexpr int kMaxDecodeWarps = 8;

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
  int filling_splits = 0;  // As many of them as have an SM each.
  int warps = 0;           // Of a block.
};

constexpr DecodePlan plan_decode(int sequences, const HeadMap& heads, int sm_count) {
  // One block merges all splits of a context, which must stay a small part of the whole.
  constexpr int kMaxSplits = 64;
  // A batch that about fills the GPU unsplit still cuts its long contexts, into a few waves of
  // blocks, so that one long sequence does not finish alone.
  constexpr int kWaves = 4;

  const int head_tiles = ceil_div(widest_group(heads), kDecodeQueries);
  const int unsplit = sequences * heads.kv_heads * head_tiles;
  const int filling = std::min(sm_count / unsplit, kMaxSplits);
  // With more and smaller blocks on an SM, some load while others start or finish. On an H100 with
  // an FP8 cache, 2,048 contexts of 190 take 291 us with 4 warps and 362 us with 8. Fewer gain no
  // more, and 32 contexts of 1,000 are an eighth faster with 8.
  const int warps = unsplit >= 3 * sm_count ? kMaxDecodeWarps / 2 : kMaxDecodeWarps;
  const int splits = filling >= kWaves ? filling : ceil_div(sm_count * kWaves, unsplit);
  return {head_tiles, splits, filling, warps};
}

// A context's steps of kDecodeStepKeys keys, dealt evenly to as many splits as it is worth.
class ContextSplits {
 public:
  constexpr ContextSplits(Range keys, const DecodePlan& plan)
      : steps_{keys.begin / kDecodeStepKeys, ceil_div(keys.end, kDecodeStepKeys)},
        count_(std::clamp(std::max(std::min(keys.size() / kLeastFillingKeys, plan.filling_splits),
                                   keys.size() / kLeastKeys),
                          1, plan.splits)) {}

  constexpr int count() const { return count_; }
  constexpr Range steps_of(int split) const { return {start_of(split), start_of(split + 1)}; }

 private:
  // A shorter split is not worth merging, even if an SM would else be idle. On an H100, 256 keys
  // take 3.3 us in one block and 3.9 us in two; near 500 keys it is a tie.
  static constexpr int kLeastFillingKeys = 256;
  static constexpr int kLeastKeys = 1024;

  constexpr int start_of(int split) const { return steps_.begin + steps_.size() * split / count_; }

  Range steps_;
  int count_;
};

}  // namespace weft::cuda::attention
