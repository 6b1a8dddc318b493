// A fixture that builds attention problems, and holds results against a plain loop.
#pragma once

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <vector>

#include "weft/kernels/core/attention.h"
#include "weft/tests/device/device_test.h"
#include "weft/tests/support/errors.h"

namespace weft::test {

struct Sequence {
  int rows = 1;
  int context = 0;
};

enum class Bias : std::uint8_t { kNone, kLinear, kSquareRoot };

struct Case {
  HeadMap heads{.query_heads = 4, .kv_heads = 2, .head_size = 64, .group = 2};
  std::vector<Sequence> sequences{{.rows = 1, .context = 40}, {.rows = 5, .context = 9}};
  int window = 0;
  float query_deviation = 2;  // And so of the scores: a few keys carry most of the weight.
  bool fp8 = false;
  // Of the keys of KV head 0; other heads and the values differ. 0 leaves the scales out.
  float cache_scale = 0;
  float soft_cap = 0;
  Bias bias = Bias::kNone;
};

inline std::size_t slot_offset(const HeadMap& heads, int block, int kv_head, int position) {
  const std::size_t head = static_cast<std::size_t>(block) * heads.kv_heads + kv_head;
  return (head * kKvBlockTokens + position % kKvBlockTokens) * heads.head_size;
}

// An operator, and what it reads as the host sees it.
struct Problem {
  Attention op;
  std::vector<Segment> segments;
  std::vector<std::int32_t> table;
  std::vector<double> queries;
  std::vector<double> keys;
  std::vector<double> values;
  std::vector<float> slopes;
};

// Attention's output, and the same mix of |V|, to which rounding errors are proportional.
struct Expected {
  std::vector<double> out;
  std::vector<double> magnitude;
};

inline void attend_plainly(const Problem& problem, const Segment& segment, int row, int head,
                           Expected& expected) {
  const Attention& op = problem.op;
  const int size = op.heads.head_size;
  const int position = segment.context - segment.rows + row;
  const std::size_t at = ((segment.first_row + row) * op.heads.query_heads + head) * size;
  const double* query = &problem.queries[at];

  std::vector<std::size_t> slots;
  std::vector<double> weights;
  for (int key = 0; key <= position; ++key) {
    if (op.window > 0 && key <= position - op.window) continue;
    const int block = problem.table[segment.first_block + key / kKvBlockTokens];
    slots.push_back(slot_offset(op.heads, block, (head + op.heads.offset) / op.heads.group, key));
    double score =
        op.scale * std::inner_product(query, query + size, &problem.keys[slots.back()], 0.0);
    if (op.soft_cap > 0) score = op.soft_cap * std::tanh(score / op.soft_cap);
    if (!problem.slopes.empty()) {
      const double distance = position - key;
      score -= problem.slopes[head] * (op.alibi.square_root ? std::sqrt(distance) : distance);
    }
    weights.push_back(std::exp(score));
  }
  const double sum = std::accumulate(weights.begin(), weights.end(), 0.0);
  for (std::size_t k = 0; k < slots.size(); ++k) {
    const double weight = weights[k] / sum;
    for (int i = 0; i < size; ++i) {
      expected.out[at + i] += weight * problem.values[slots[k] + i];
      expected.magnitude[at + i] += weight * std::abs(problem.values[slots[k] + i]);
    }
  }
}

inline Expected attend_plainly(const Problem& problem) {
  const std::vector<double> zeros(problem.queries.size());
  Expected expected{zeros, zeros};
  for (const Segment& segment : problem.segments) {
    for (int row = 0; row < segment.rows; ++row) {
      for (int head = 0; head < problem.op.heads.query_heads; ++head) {
        attend_plainly(problem, segment, row, head, expected);
      }
    }
  }
  return expected;
}

class AttentionTest : public DeviceTest {
 protected:
  // Blocks are shuffled and queries are a strided view. Every slot that no row may see is NaN, and
  // so is all of block 0.
  Problem make(const Case& c, DType dtype = DType::kBF16) {
    Problem problem;
    int rows = 0;
    int blocks = 0;
    for (const Sequence& sequence : c.sequences) {
      problem.segments.push_back({rows, sequence.rows, sequence.context, blocks});
      rows += sequence.rows;
      blocks += ceil_div(sequence.context, kKvBlockTokens);
    }
    problem.table.resize(blocks);
    std::iota(problem.table.begin(), problem.table.end(), 1);
    std::ranges::shuffle(problem.table, random());

    const DType stored = c.fp8 ? DType::kF8 : dtype;
    const Array keys = cache_array(c, problem, stored, c.cache_scale, problem.keys);
    const Array values = cache_array(c, problem, stored, 0.7F * c.cache_scale, problem.values);
    const int width = c.heads.query_heads * c.heads.head_size;
    // From nearly 1 towards 2^-8, as in the published models.
    for (int head = 0; c.bias != Bias::kNone && head < c.heads.query_heads; ++head) {
      problem.slopes.push_back(std::exp2(-8.0F * (head + 0.1F) / c.heads.query_heads));
    }
    const auto first_prefill =
        std::ranges::find_if(c.sequences, [](const Sequence& s) { return s.rows != 1; });
    problem.op = {.queries = normal_matrix(dtype, rows, width, c.query_deviation, 24),
                  .heads = c.heads,
                  .cache = {keys.data, values.data, stored, blocks + 1, keys.scales, values.scales},
                  .batch = {.segments = upload(problem.segments),
                            .count = static_cast<int>(c.sequences.size()),
                            .decode_count = static_cast<int>(first_prefill - c.sequences.begin()),
                            .block_table = upload(problem.table)},
                  .scale = 1 / std::sqrt(static_cast<float>(c.heads.head_size)),
                  .window = c.window,
                  .soft_cap = c.soft_cap,
                  .alibi = {c.bias != Bias::kNone ? upload(problem.slopes) : nullptr,
                            c.bias == Bias::kSquareRoot},
                  .out = poisoned_matrix(dtype, rows, width, 8)};
    problem.queries = read(problem.op.queries);
    return problem;
  }

  // Two roundings to the dtype are allowed, of the weights and of the result, and float32 sums.
  void expect_written(const Problem& problem) {
    const Matrix& out = problem.op.out;
    const std::vector<double> actual = read(out);
    const Expected expected = attend_plainly(problem);
    for (std::size_t i = 0; i < actual.size(); ++i) {
      ASSERT_NEAR(actual[i], expected.out[i],
                  (2 * unit_roundoff(out.dtype) + 3e-5) * expected.magnitude[i])
          << name_of(out.dtype) << ", row " << i / out.cols << ", column " << i % out.cols;
    }
    const Matrix gaps = out.slice_cols({out.cols, static_cast<int>(out.stride)});
    EXPECT_TRUE(std::ranges::all_of(read(gaps), [](double x) { return std::isnan(x); }));
  }

  void expect_correct_as_given(const Case& c, DType dtype) {
    const Problem problem = make(c, dtype);
    stream().launch(problem.op);
    expect_written(problem);
  }

  // With a cache of the queries' dtype, and with one of FP8.
  void expect_correct(Case c, DType dtype = DType::kBF16) {
    expect_correct_as_given(c, dtype);
    SCOPED_TRACE("FP8 cache");
    c.fp8 = true;
    c.cache_scale = 0.02F;
    expect_correct_as_given(c, dtype);
  }

  // Of an operator on one whole sequence, cut into segments of `rows` rows.
  std::vector<double> result_in_pieces(Attention op, int rows) {
    std::vector<Segment> cuts;
    for (int row = 0; row < op.out.rows; row += rows) {
      const int end = std::min(row + rows, op.out.rows);
      cuts.push_back({.first_row = row, .rows = end - row, .context = end});
    }
    op.batch.segments = upload(cuts);
    op.batch.count = cuts.size();
    op.batch.decode_count = rows == 1 ? op.batch.count : 0;
    op.out = poisoned_matrix(op.out.dtype, op.out.rows, op.out.cols);
    stream().launch(op);
    return read(op.out);
  }

  std::string error_after(void (*spoil)(Attention&)) {
    Attention op = make({}).op;
    spoil(op);
    return error_of([&] { stream().launch(op); });
  }

 private:
  struct Array {
    void* data;
    const float* scales;
  };

  // `meant` gets what the elements stand for.
  Array cache_array(const Case& c, const Problem& problem, DType dtype, float scale,
                    std::vector<double>& meant) {
    std::vector<float> scales(c.heads.kv_heads, 1);
    for (int head = 0; scale > 0 && head < c.heads.kv_heads; ++head)
      scales[head] = scale * (1 + 0.3F * head);
    std::uniform_real_distribution<float> unit_variance(-std::numbers::sqrt3, std::numbers::sqrt3);
    std::vector<float> array(slot_offset(c.heads, problem.table.size() + 1, 0, 0), NAN);
    for (const Segment& segment : problem.segments) {
      const int oldest = c.window > 0 ? segment.context - segment.rows + 1 - c.window : 0;
      for (int key = std::max(oldest, 0); key < segment.context; ++key) {
        const int block = problem.table[segment.first_block + key / kKvBlockTokens];
        for (int head = 0; head < c.heads.kv_heads; ++head) {
          std::generate_n(&array[slot_offset(c.heads, block, head, key)], c.heads.head_size,
                          [&] { return unit_variance(random()) / scales[head]; });
        }
      }
    }
    const Matrix stored = matrix_of(array, dtype, 1, array.size());
    meant = read(stored);
    for (std::size_t i = 0; i < meant.size(); ++i) {
      meant[i] *= scales[i / c.heads.head_size / kKvBlockTokens % scales.size()];
    }
    return {stored.data, scale > 0 ? upload(scales) : nullptr};
  }
};

}  // namespace weft::test
