#include "weft/engine/weights/sharding.h"

#include <algorithm>

namespace weft {
namespace {

// Whole tiles of the GEMMs, and whole groups of the common quantized formats.
constexpr int kColumnUnit = 128;
// Rows of int8 start and end on 16 bytes.
constexpr int kColumnAlignment = 16;
// Rows of logits start on a cache line.
constexpr int kVocabularyAlignment = 32;

// The first `units % count` ranks get one unit more.
Range deal(int units, Rank rank) {
  const auto start = [&](int index) {
    return index * (units / rank.count) + std::min(index, units % rank.count);
  };
  return {start(rank.index), start(rank.index + 1)};
}

Range scaled(Range units, int unit, int limit) {
  return {std::min(units.begin * unit, limit), std::min(units.end * unit, limit)};
}

}  // namespace

HeadShare share_heads(int query_heads, int kv_heads, int head_size, Rank rank) {
  const int group = query_heads / kv_heads;
  const Range query = deal(query_heads, rank);
  const Range kv = query.empty() ? Range{} : Range{query.begin / group, ceil_div(query.end, group)};
  return {.map = {query.size(), kv.size(), head_size, group, query.begin % group},
          .query = {scaled(query, head_size, query_heads * head_size)},
          .key_value = {scaled(kv, head_size, kv_heads * head_size)}};
}

Share share_columns(int width, Rank rank) {
  const Range range = scaled(deal(ceil_div(width, kColumnUnit), rank), kColumnUnit, width);
  return {range, round_up(range.size(), kColumnAlignment)};
}

ExpertShare share_experts(int experts, int width, Rank rank) {
  constexpr int kLeastUnits = 4;  // Which also keeps the shares within a quarter of each other.
  if (experts < rank.count || width / rank.count >= kLeastUnits * kColumnUnit) {
    return {{0, experts}, share_columns(width, rank)};
  }
  return {deal(experts, rank), share_columns(width, {})};
}

Share share_vocabulary(int size, Rank rank) {
  const int padded = round_up(ceil_div(size, rank.count), kVocabularyAlignment);
  return {scaled({rank.index, rank.index + 1}, padded, size), padded};
}

}  // namespace weft
