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
  Matrix first(int count) const { return Matrix::dense(first_, DType::kF32, count, stride_); }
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

// What becomes of one query's scores before the softmax.
struct ScoreRule {
  float soft_cap = 0;
  float slope = 0;
  bool square_root = false;
  int position = 0;  // The query's.
};

// Query heads, scaled already, and what they have gathered so far.
struct Queries {
  Queries(int count, int head_size)
      : heads(count, head_size), outs(count, head_size), softmaxes(count), rules(count) {}

  WideHeads heads;
  WideHeads outs;  // Not yet divided by the denominator.
  std::vector<Softmax> softmaxes;
  std::vector<ScoreRule> rules;
};

// kKvBlockTokens rows of keys and of values.
struct Block {
  Matrix keys;
  Matrix values;
  int position = 0;  // Of the first slot.
};

// Whether attend_block() takes rows of the cache as they are. It takes those of any WideHeads.
bool reads_in_place(DType dtype, int head_size);

// Folds the block's `slots` into each query of `which`, whose result does not depend on the others.
// Meanwhile it fetches `next` from memory.
void attend_block(const Block& block, const Block& next, Range slots, Queries& queries,
                  Range which);

}  // namespace weft::cpu
