#include "weft/engine/overlap/projection_mlp.h"

#include <cmath>

#include "weft/tests/engine/overlap/matmul_cases.h"

namespace weft::test {
namespace {

using Block = GroupTest;

constexpr float kEpsilon = 1e-5F;

// Scaled so that a sum over all ranks stays near 1.
constexpr double kWeightUnit = 1. / 8;

Table weights(RankContext& on, int rows, int cols, DType format) {
  Table table = on.small_integers(rows, cols, format);
  for (double& value : is_float(format) ? table.values : table.scales) value *= kWeightUnit;
  return table;
}

void add_bias(const Table& bias, Table& to) {
  for (int i = 0; i < to.rows * to.cols; ++i) to.values[i] += bias.values[i % to.cols];
}

Table rms_normalized(Table x, const Table& gain) {
  for (int r = 0; r < x.rows; ++r) {
    double squares = 0;
    for (int c = 0; c < x.cols; ++c) squares += x.at(r, c) * x.at(r, c);
    const double factor = 1 / std::sqrt(squares / x.cols + kEpsilon);
    for (int c = 0; c < x.cols; ++c) x.at(r, c) *= factor * gain.values[c];
  }
  return x;
}

Table gated_silu(const Table& x, const Table& up) {
  Table both{x.rows, up.rows};
  add_product(x, up, both);
  Table hidden{x.rows, up.rows / 2};
  for (int r = 0; r < x.rows; ++r) {
    for (int c = 0; c < hidden.cols; ++c) {
      hidden.at(r, c) =
          both.at(r, c) / (1 + std::exp(-both.at(r, c))) * both.at(r, hidden.cols + c);
    }
  }
  return hidden;
}

// What remains of x as rows of this format, if that is FP8. Its steps are so wide that a row with
// one large hidden value would otherwise exceed the bound by their error alone.
Table through_fp8(Table x, RowFormat format) {
  if (format.dtype != DType::kF8) return x;
  const int group = format.scaling.kind == Scaling::Kind::kPerGroup ? kScaleGroup : x.cols;
  for (int r = 0; r < x.rows; ++r) {
    for (int first = 0; first < x.cols; first += group) {
      const std::span values(&x.at(r, first), std::min(group, x.cols - first));
      double scale = 0;
      for (const double value : values) scale = std::max(scale, std::abs(value) / 448);
      if (scale == 0) continue;
      for (double& value : values) {
        const double step = std::ldexp(scale, std::max(std::ilogb(value / scale), -6) - 3);
        value = std::nearbyint(value / step) * step;
      }
    }
  }
  return x;
}

// The root mean square of the worst row's error, over that of the whole reference.
double worst_row_error(const std::vector<double>& actual, const Table& expected) {
  double worst = 0;
  double size = 0;
  for (int r = 0; r < expected.rows; ++r) {
    double error = 0;
    for (int c = 0; c < expected.cols; ++c) {
      error += std::pow(actual[r * expected.cols + c] - expected.scaled(r, c), 2);
      size += std::pow(expected.scaled(r, c), 2) / expected.rows;
    }
    if (std::isnan(error)) return error;
    worst = std::max(worst, error);
  }
  return worst > 0 ? std::sqrt(worst / size) : 0;
}

// A row passes through some eight roundings to the dtype and two to
// the format, each of at most half a step.
double error_bound(const Case& c) {
  const double dtype_step = c.dtype == DType::kBF16 ? 0x1p-8 : 0x1p-11;
  const double format_step = c.operands() == DType::kF8 ? 0x1p-4 : 0x1p-6;
  return 8 * dtype_step + (is_float(c.operands()) ? 0 : 2 * format_step);
}

TEST_P(Block, ProjectionAndMlpAgreeWithAPlainLoopUnderEveryScheduleAndSeam) {
  on_every_rank([](RankContext& on) {
    for_each_case(on, {Reduce::kNccl, Reduce::kPeer, Reduce::kScatter}, [&](const Case& c) {
      // Hidden values would outgrow a fixed scale's range.
      if (c.scheme.format.scaling.kind == Scaling::Kind::kFixed) return;
      const auto vector = [&] { return on.small_integers(1, c.width, c.dtype); };
      const Table residual = on.small_integers(c.rows, c.width, c.dtype);
      const Table first_bias = c.bias ? vector() : Table{1, c.width};
      const Table last_bias = c.bias ? vector() : Table{1, c.width};
      Table gain = vector();
      for (double& value : gain.values) value = (1 + value / 2) / (c.width > 64 ? 2 : 1);
      const auto upload = [&](const Table& table) { return on.upload(table, c.dtype).values; };
      const auto linear = [&](const Table& w, const Table* bias) {
        return linear_of(on, c, w, c.bias && bias ? upload(*bias) : Matrix{}, kWeightUnit);
      };

      ProjectionMlp::Parts parts{.norm = {NormKind::kRms, upload(gain), {}, kEpsilon}};
      Rows x;
      Table expected = residual;
      add_bias(first_bias, expected);
      for (int rank = 0; rank < on.ranks; ++rank) {
        const Table its_x = on.small_integers(c.rows, on.one_of({0, 16, 32}), c.operands());
        const Table w = weights(on, c.width, its_x.cols, c.operands());
        add_product(its_x, w, expected);
        if (rank != on.rank) continue;
        x = on.upload(its_x, c.scheme.format);
        parts.projection = linear(w, &first_bias);
      }
      const Table normalized = through_fp8(rms_normalized(expected, gain), c.scheme.format);
      add_bias(last_bias, expected);
      for (int rank = 0; rank < on.ranks; ++rank) {
        const int columns = on.one_of({0, 16, 16});
        const Table up = weights(on, 2 * columns, c.width, c.operands());
        const Table down = weights(on, c.width, columns, c.operands());
        add_product(through_fp8(gated_silu(normalized, up), c.scheme.format), down, expected);
        if (rank != on.rank) continue;
        parts.mlp = {.dtype = c.dtype, .up = linear(up, nullptr), .down = linear(down, &last_bias)};
      }

      ProjectionMlp block(on.group, parts, c.rows + on.below(3), kComputeStreams);
      const Matrix before = upload(residual);
      Matrix y;
      enqueue(on, c, [&] { y = block.run(x, before, c.tactic, on.stream); });
      const std::vector<double> actual = on.read({y});
      EXPECT_LE(worst_row_error(actual, expected), error_bound(c));
      if (c.tactic.reduce != Reduce::kScatter) {
        EXPECT_EQ(block.plan(c.rows, c.tactic).cuts.size(), c.chunks(on.ranks));
      }
      // On the CPU a row's arithmetic depends on no tactic.
      if (on.on_cuda) return;
      EXPECT_TRUE(on.read({block.run(x, before, {}, on.stream)}) == actual);
    });
  });
}

INSTANTIATE_TEST_SUITE_P(Ranks, Block, testing::ValuesIn(rank_counts()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace weft::test
