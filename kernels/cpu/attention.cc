// Paged attention with an online softmax that advances one cache block at a time. Blocks lie at
// fixed positions in a sequence, so a row meets the same arithmetic however its batch was cut.
#include <algorithm>
#include <cstring>
#include <numeric>
#include <span>
#include <vector>

#include "weft/kernels/cpu/attention_block.h"
#include "weft/kernels/cpu/ops.h"
#include "weft/kernels/cpu/row_io.h"

namespace weft::cpu {
namespace {

// Enough rows to repay widening a block, and few enough to give every thread some of a prompt.
constexpr int kTileRows = 32;

Matrix widen(const Matrix& block, Range slots, const WideHeads& to) {
  if (to.stride() == block.cols) {
    const int count = slots.size() * block.cols;
    load_row(Matrix::dense(block.row(slots.begin), block.dtype, 1, count), 0, to[slots.begin]);
  } else {
    for (int slot = slots.begin; slot < slots.end; ++slot) load_row(block, slot, to[slot]);
  }
  return to.first(kKvBlockTokens);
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
        // Only many queries repay widening a block first.
        in_place_(rows.rows == 1 && reads_in_place(op.cache.dtype, op.heads.head_size)),
        keys_(in_place_ ? 0 : kKvBlockTokens, op.heads.head_size),
        values_(in_place_ ? 0 : kKvBlockTokens, op.heads.head_size) {}

  void attend() {
    const InputScale scale{.global = op_.scale * scale_in(op_.cache.key_scales)};
    for (int i = 0; i < count_; ++i) {
      load_row(head_in(op_.queries, i), scale, 0, queries_.heads[i]);
      queries_.rules[i] = rule_of(i);
    }

    const Range keys{keys_of(0).begin, rows_.context};
    const int last = (keys.end - 1) / kKvBlockTokens;
    for (int index = keys.begin / kKvBlockTokens; index <= last; ++index) {
      Block block = block_at(index);
      if (!in_place_) {
        const Range slots = slots_in(index, keys);
        block.keys = widen(block.keys, slots, keys_);
        block.values = widen(block.values, slots, values_);
      }
      fold(index, block, block_at(std::min(index + 1, last)));
    }

    for (int i = 0; i < count_; ++i) {
      const auto& sums = queries_.softmaxes[i].sums;
      const float factor = scale_in(op_.cache.value_scales) / std::reduce(sums.begin(), sums.end());
      for (float& value : std::span(queries_.outs[i], op_.heads.head_size)) value *= factor;
      store_row(queries_.outs[i], head_in(op_.out, i), 0);
    }
  }

 private:
  static Range slots_in(int block, Range keys) {
    const int first = block * kKvBlockTokens;
    return {std::clamp(keys.begin - first, 0, kKvBlockTokens),
            std::clamp(keys.end - first, 0, kKvBlockTokens)};
  }

  float scale_in(const float* scales) const { return scales != nullptr ? scales[kv_head_] : 1; }

  ScoreRule rule_of(int index) const {
    const float* slopes = op_.alibi.slopes;
    return {.soft_cap = op_.soft_cap,
            .slope = slopes != nullptr ? slopes[heads_.begin + index % heads_.size()] : 0,
            .square_root = op_.alibi.square_root,
            .position = rows_.context - rows_.rows + index / heads_.size()};
  }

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

  Block block_at(int index) const {
    return {block_in(op_.cache.keys, index), block_in(op_.cache.values, index),
            index * kKvBlockTokens};
  }

  Range keys_of(int row) const {
    return visible_keys(rows_.context - rows_.rows + row, op_.window);
  }

  // In runs of rows that see the same slots.
  void fold(int index, const Block& block, const Block& next) {
    for (Range run; run.end < rows_.rows; run.begin = run.end) {
      const Range slots = slots_in(index, keys_of(run.begin));
      while (run.end < rows_.rows && slots_in(index, keys_of(run.end)) == slots) ++run.end;
      if (slots.empty()) continue;
      attend_block(block, next, slots, queries_,
                   {run.begin * heads_.size(), run.end * heads_.size()});
    }
  }

  const Attention& op_;
  Segment rows_;
  int kv_head_;
  Range heads_;
  int count_;  // Of (row, query head) pairs, which index the queries.
  Queries queries_;
  bool in_place_;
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
