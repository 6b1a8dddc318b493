// Which part of a model a rank holds. Any rank count works: shares are uneven, and may be empty.
#pragma once

#include <algorithm>

#include "weft/kernels/core/attention.h"
#include "weft/kernels/core/matrix.h"

namespace weft {

struct Rank {
  int index = 0;
  int count = 1;
};

// A run of rows or columns, followed in memory by zeros up to `padded`.
struct Share {
  Range range;
  int padded = range.size();

  Share shifted(int offset) const { return {{range.begin + offset, range.end + offset}, padded}; }
  // The part of `range` that these places in memory hold.
  Range content_of(Range places) const {
    return {std::min(range.begin + places.begin, range.end),
            std::min(range.begin + places.end, range.end)};
  }
};

struct HeadShare {
  HeadMap map;
  Share query;  // Columns of the projections.
  Share key_value;
};

// Query heads are dealt out; a KV head goes to every rank that has one of its query heads.
HeadShare share_heads(int query_heads, int kv_heads, int head_size, Rank rank);

// MLP columns, in units of 128.
Share share_columns(int width, Rank rank);

struct ExpertShare {
  Range experts;  // Never empty.
  Share columns;  // Of each.
};

// Wide experts are cut by columns, which loads all ranks alike whatever the routing. Narrow ones
// would leave products too small for their tiles, and are dealt out whole.
ExpertShare share_experts(int experts, int width, Rank rank);

// Padded to the same size on every rank, as the all-gather of the logits needs.
Share share_vocabulary(int size, Rank rank);

}  // namespace weft
