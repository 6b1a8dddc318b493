// Paged attention with an online softmax that advances one cache block at a time. Blocks lie at
// fixed positions in a sequence, so a row meets the same arithmetic however its batch was cut.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>
#include <span>
#include <vector>

#include "weft/kernels/cpu/ops.h"
#include "weft/kernels/cpu/row_io.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "weft/kernels/cpu/attention.cc"
#include <hwy/foreach_target.h>
// Must follow foreach_target.h.
#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

#ifndef WEFT_CPU_ATTENTION_TYPES
#define WEFT_CPU_ATTENTION_TYPES
namespace weft::cpu {
namespace {

constexpr int kMaxLanes = 16;
constexpr float kMinusInfinity = -std::numeric_limits<float>::infinity();

// Heads in float32, each padded with zeros to whole vectors.
class WideHeads {
 public:
  WideHeads(int count, int head_size)
      : stride_(round_up(head_size, kMaxLanes)),
        values_(static_cast<std::size_t>(count) * stride_) {}

  int stride() const { return stride_; }
  float* operator[](int index) { return &values_[index * stride_]; }
  const float* operator[](int index) const { return &values_[index * stride_]; }

 private:
  int stride_;
  std::vector<float> values_;
};

// The softmax of one head of one row, over the keys so far.
struct Softmax {
  float max = kMinusInfinity;
  float sum = 0;
};

}  // namespace
}  // namespace weft::cpu
#endif

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Tag = hn::CappedTag<float, kMaxLanes>;

float dot(const float* a, const float* b, int size) {
  const Tag d;
  auto sum = hn::Zero(d);
  for (int i = 0; i < size; i += hn::Lanes(d)) {
    sum = hn::MulAdd(hn::LoadU(d, a + i), hn::LoadU(d, b + i), sum);
  }
  return hn::GetLane(hn::SumOfLanes(d, sum));
}

// Folds the block's `slots` into one head's softmax and its unnormalized `out`.
void attend_block(const float* query, const WideHeads& keys, const WideHeads& values, Range slots,
                  float scale, Softmax& softmax, float* out) {
  const Tag d;
  std::array<float, kKvBlockTokens> weights;
  weights.fill(kMinusInfinity);
  float max = softmax.max;
  for (int slot = slots.begin; slot < slots.end; ++slot) {
    weights[slot] = scale * dot(query, keys[slot], keys.stride());
    max = std::max(max, weights[slot]);
  }

  auto sum = hn::Zero(d);
  for (int slot = 0; slot < kKvBlockTokens; slot += hn::Lanes(d)) {
    const auto weight = hn::Exp(d, hn::Sub(hn::LoadU(d, &weights[slot]), hn::Set(d, max)));
    hn::StoreU(weight, d, &weights[slot]);
    sum = hn::Add(sum, weight);
  }
  const float decay = std::exp(softmax.max - max);
  softmax = {.max = max, .sum = softmax.sum * decay + hn::GetLane(hn::SumOfLanes(d, sum))};

  for (int i = 0; i < values.stride(); i += hn::Lanes(d)) {
    auto mix = hn::Zero(d);
    for (int slot = slots.begin; slot < slots.end; ++slot) {
      mix = hn::MulAdd(hn::Set(d, weights[slot]), hn::LoadU(d, values[slot] + i), mix);
    }
    hn::StoreU(hn::MulAdd(hn::LoadU(d, out + i), hn::Set(d, decay), mix), d, out + i);
  }
}

}  // namespace
}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::cpu {
namespace {

HWY_EXPORT(attend_block);

// Enough rows to repay widening a block, and few enough that their heads stay in the L1 cache.
constexpr int kTileRows = 16;

void load_slot(const Matrix& block, int slot, float* to) {
  if (block.dtype != DType::kF8) return load_row(block, slot, to);
  static const std::array<float, 256> kValues = [] {
    std::array<std::uint8_t, 256> codes{};
    std::iota(codes.begin(), codes.end(), 0);
    std::array<float, 256> values{};
    to_floats(DType::kF8, codes.data(), values);
    return values;
  }();
  const std::byte* codes = block.row(slot);
  for (int i = 0; i < block.cols; ++i) to[i] = kValues[std::to_integer<int>(codes[i])];
}

// Consecutive rows of one segment, and the query heads of theirs that share one KV head.
class Tile {
 public:
  Tile(const Attention& op, const Segment& rows, int kv_head)
      : op_(op),
        rows_(rows),
        kv_head_(kv_head),
        heads_(op.heads.query_heads_of(kv_head)),
        count_(rows.rows * heads_.size()),
        queries_(count_, op.heads.head_size),
        outs_(count_, op.heads.head_size),
        softmaxes_(count_),
        keys_(kKvBlockTokens, op.heads.head_size),
        values_(kKvBlockTokens, op.heads.head_size) {}

  void attend() {
    for (int i = 0; i < count_; ++i) load_row(head_in(op_.queries, i), 0, queries_[i]);
    const Range keys{keys_of(0).begin, rows_.context};
    for (int block = keys.begin / kKvBlockTokens; block * kKvBlockTokens < keys.end; ++block) {
      widen(block, slots_in(block, keys));
      fold(block);
    }
    const float value_scale = scale_in(op_.cache.value_scales);
    for (int i = 0; i < count_; ++i) {
      for (int j = 0; j < op_.heads.head_size; ++j) {
        outs_[i][j] = outs_[i][j] / softmaxes_[i].sum * value_scale;
      }
      store_row(outs_[i], head_in(op_.out, i), 0);
    }
  }

 private:
  static Range slots_in(int block, Range keys) {
    const int first = block * kKvBlockTokens;
    return {std::clamp(keys.begin - first, 0, kKvBlockTokens),
            std::clamp(keys.end - first, 0, kKvBlockTokens)};
  }

  float scale_in(const float* scales) const { return scales != nullptr ? scales[kv_head_] : 1; }

  Matrix head_in(const Matrix& matrix, int index) const {
    const int row = rows_.first_row + index / heads_.size();
    const int column = (heads_.begin + index % heads_.size()) * op_.heads.head_size;
    return matrix.slice_rows({row, row + 1}).slice_cols({column, column + op_.heads.head_size});
  }

  Matrix block_in(void* array, int block) const {
    Matrix slots = Matrix::dense(array, op_.cache.dtype, kKvBlockTokens, op_.heads.head_size);
    const std::size_t id = op_.batch.block_table[rows_.first_block + block];
    slots.data = slots.row(0) + (id * op_.heads.kv_heads + kv_head_) * slots.bytes();
    return slots;
  }

  Range keys_of(int index) const {
    return visible_keys(rows_.context - rows_.rows + index / heads_.size(), op_.window);
  }

  void widen(int block, Range slots) {
    const Matrix keys = block_in(op_.cache.keys, block);
    const Matrix values = block_in(op_.cache.values, block);
    for (int slot = slots.begin; slot < slots.end; ++slot) {
      load_slot(keys, slot, keys_[slot]);
      load_slot(values, slot, values_[slot]);
    }
  }

  void fold(int block) {
    const auto kernel = HWY_DYNAMIC_DISPATCH(attend_block);
    const float scale = op_.scale * scale_in(op_.cache.key_scales);
    for (int i = 0; i < count_; ++i) {
      const Range slots = slots_in(block, keys_of(i));
      if (slots.empty()) continue;
      kernel(queries_[i], keys_, values_, slots, scale, softmaxes_[i], outs_[i]);
    }
  }

  const Attention& op_;
  Segment rows_;
  int kv_head_;
  Range heads_;
  int count_;  // Of (row, query head) pairs, which index the next three.
  WideHeads queries_;
  WideHeads outs_;
  std::vector<Softmax> softmaxes_;
  WideHeads keys_;
  WideHeads values_;
};

void zero_rows(const Matrix& out, const Segment& segment) {
  for (int r = 0; r < segment.rows; ++r) {
    std::memset(out.row(segment.first_row + r), 0, out.row_bytes());
  }
}

// Appends the segment in pieces of at most kTileRows, the costliest first.
void cut_into_tiles(Segment segment, std::vector<Segment>& tiles) {
  while (segment.rows > 0) {
    const int rows = std::min(segment.rows, kTileRows);
    segment.rows -= rows;
    tiles.push_back({segment.first_row + segment.rows, rows, segment.context, segment.first_block});
    segment.context -= rows;
  }
}

}  // namespace

void run(const Attention& op, ThreadPool& pool) {
  if (op.out.bytes() == 0) return;
  std::vector<Segment> tiles;
  for (const Segment& segment : std::span(op.batch.segments, op.batch.count)) {
    if (segment.context == 0) {
      zero_rows(op.out, segment);
    } else {
      cut_into_tiles(segment, tiles);
    }
  }
  const int kv_heads = op.heads.kv_heads;
  pool.for_each(static_cast<int>(tiles.size()) * kv_heads,
                [&](int task) { Tile(op, tiles[task / kv_heads], task % kv_heads).attend(); });
}

}  // namespace weft::cpu
#endif
