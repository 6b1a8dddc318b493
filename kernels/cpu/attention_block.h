// The arithmetic of attention: one step of an online softmax, over one block of the cache.
#pragma once

#include <array>
#include <cstddef>
#include <limits>
#include <vector>

#include "weft/kernels/core/attention.h"

namespace weft::cpu {

// Heads in float32, each padded with zeros to whole tiles of vectors.
class WideHeads {
 public:
  WideHeads(int count, int head_size);
  WideHeads(const WideHeads&) = delete;
  WideHeads& operator=(const WideHeads&) = delete;

  int stride() const { return stride_; }
  float* operator[](int index) const { return first_ + std::ptrdiff_t{index} * stride_; }

 private:
  int stride_;
  std::vector<float> storage_;
  float* first_;  // On a cache line.
};

// The softmax of one head of one row, over the keys so far.
struct Softmax {
  static constexpr int kMaxLanes = 16;

  float max = -std::numeric_limits<float>::infinity();
  std::array<float, kMaxLanes> sums{};  // Parts of the denominator.
};

// Query heads, scaled already, and what they have gathered so far.
struct Queries {
  Queries(int count, int head_size)
      : heads(count, head_size), outs(count, head_size), softmaxes(count) {}

  WideHeads heads;
  WideHeads outs;  // Not yet divided by the denominator.
  std::vector<Softmax> softmaxes;
};

struct WideBlock {
  explicit WideBlock(int head_size)
      : keys(kKvBlockTokens, head_size), values(kKvBlockTokens, head_size) {}

  WideHeads keys;
  WideHeads values;
  // The block that comes next, in the cache. It is fetched while this one is multiplied.
  Matrix next_keys;
  Matrix next_values;
};

// Folds the block's `slots` into each query of `which`, whose result does not depend on the others.
void attend_block(const WideBlock& block, Range slots, Queries& queries, Range which);

}  // namespace weft::cpu
