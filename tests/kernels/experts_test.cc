#include <cmath>
#include <limits>
#include <set>

#include "product_test.h"

namespace weft::test {
namespace {

using enum DType;

struct Case {
  int tokens = 0;
  int experts = 8;
  int per_token = 2;
  Range own{0, experts};
  bool renormalize = false;
};

class ExpertsTest : public ProductTest {
 protected:
  RouteTokens routing_of(const Case& c, const Matrix& logits) {
    const std::size_t bytes = sizeof(float) * c.tokens * c.per_token;
    RouteTokens op{.logits = logits,
                   .renormalize = c.renormalize,
                   .own = c.own,
                   .routes = {static_cast<std::int32_t*>(poisoned(bytes)),
                              static_cast<float*>(poisoned(bytes)), c.per_token},
                   .blocks = blocks_for(c.tokens, c.per_token, c.experts, c.own.size())};
    op.blocks.blocks = static_cast<ExpertBlock*>(poisoned(op.blocks.count * sizeof(ExpertBlock)));
    return op;
  }

  RouteTokens routed(const Case& c) {
    const RouteTokens op = routing_of(c, normal_matrix(kF32, c.tokens, c.experts, 2, 3));
    stream().launch(op);
    return op;
  }

  std::vector<std::int32_t> places_of(const RouteTokens& op) {
    return download(op.routes.places, std::size_t{1} * op.logits.rows * op.routes.per_token);
  }

  // The expert that each choice's place leads to, or -1. Expects the blocks to hold just the
  // choices.
  std::vector<int> experts_of(const RouteTokens& op) {
    const int block_rows = op.blocks.block_rows;
    const std::vector<ExpertBlock> blocks = download(op.blocks.blocks, op.blocks.count);
    int held = 0;
    for (std::size_t i = 0; i < blocks.size(); ++i) {
      held += blocks[i].rows;
      EXPECT_TRUE(blocks[i].rows >= 0 && blocks[i].rows <= block_rows);
      if (i == 0 || blocks[i].rows == 0) continue;
      const ExpertBlock& before = blocks[i - 1];
      EXPECT_TRUE(before.rows == block_rows ? before.expert <= blocks[i].expert
                                            : before.rows > 0 && before.expert < blocks[i].expert);
    }
    std::vector<int> experts;
    std::set<int> taken;
    for (const int place : places_of(op)) {
      experts.push_back(place == -1 ? -1 : op.own.begin + blocks.at(place / block_rows).expert);
      if (place == -1) continue;
      EXPECT_LT(place % block_rows, blocks[place / block_rows].rows);
      EXPECT_TRUE(taken.insert(place).second) << "two choices share the place " << place;
    }
    EXPECT_EQ(held, std::ssize(taken));
    return experts;
  }

  void expect_correct(const RouteTokens& op) {
    const int count = op.logits.cols;
    const int per_token = op.routes.per_token;
    SCOPED_TRACE(::testing::Message() << op.logits.rows << " tokens, " << per_token << " of "
                                      << count << ", own " << op.own.begin << " to " << op.own.end);
    const std::vector<double> logits = read(op.logits);
    std::vector<int> experts;
    std::vector<double> weights;
    for (int token = 0; token < op.logits.rows; ++token) {
      const double* row = &logits[std::size_t{1} * token * count];
      std::vector<int> order(count);
      std::iota(order.begin(), order.end(), 0);
      std::ranges::stable_sort(order, std::greater(), [&](int expert) { return row[expert]; });
      if (op.renormalize) order.resize(per_token);
      double total = 0;
      for (const int expert : order) total += std::exp(row[expert]);
      for (const int expert : std::span(order).first(per_token)) {
        experts.push_back(expert >= op.own.begin && expert < op.own.end ? expert : -1);
        weights.push_back(std::exp(row[expert]) / total);
      }
    }
    EXPECT_EQ(experts_of(op), experts);
    EXPECT_TRUE(all_close(read(Matrix::dense(op.routes.weights, kF32, op.logits.rows, per_token)),
                          weights, 1e-5, 1e-30));
  }

  void expect_correct(const Case& c, const std::function<float(int, int)>& logit) {
    std::vector<float> logits(std::size_t{1} * c.tokens * c.experts);
    for (int i = 0; i < std::ssize(logits); ++i) logits[i] = logit(i / c.experts, i % c.experts);
    const RouteTokens op = routing_of(c, matrix_of(logits, kF32, c.tokens, c.experts));
    stream().launch(op);
    expect_correct(op);
  }
};

TEST_F(ExpertsTest, RoutesAnyNumberOfTokens) {
  for (const int tokens : {0, 1, 2, 31, 32, 33, 100, 1025, 4100}) {
    expect_correct(routed({.tokens = tokens, .renormalize = true}));
    expect_correct(routed({.tokens = tokens, .experts = 128, .per_token = 8}));
  }
}

TEST_F(ExpertsTest, RoutesAmongAnyNumberOfExpertsToAnyShareOfThem) {
  for (const int experts : {1, 3, 32, 33, 60, 129, 500, kMaxExperts}) {
    for (int i = 0; i < 6; ++i) {
      const int first = between(0, experts - 1);
      const int most = std::min(experts, kMaxExpertsPerToken);
      expect_correct(routed({between(1, 70),
                             experts,
                             i == 0 ? most : between(1, most),
                             {first, between(first, experts)},
                             i % 2 == 0}));
    }
  }
}

TEST_F(ExpertsTest, GivesATieToTheLowerIndex) {
  expect_correct({.tokens = 40, .experts = 100, .per_token = 7},
                 [&](int, int) { return std::array{0.F, -0.F, -1.F}[between(0, 2)]; });
}

TEST_F(ExpertsTest, WeighsLogitsThatWouldOverflowTheirExponential) {
  expect_correct({.tokens = 5}, [&](int, int) { return uniform(190, 200); });
}

TEST_F(ExpertsTest, HoldsTheMostLopsidedAndTheMostScatteredRouting) {
  for (const int tokens : {1, 16, 17, 129, 600}) {
    const Case c{.tokens = tokens, .experts = 40, .per_token = 3};
    expect_correct(c, [](int, int expert) { return expert; });
    expect_correct(c, [](int token, int expert) { return (expert + 3 * token) % 40; });
    // One choice for each of many experts, and the rest for three.
    expect_correct(c, [](int token, int expert) { return expert == token ? 50 : expert; });
  }
}

TEST_F(ExpertsTest, ChoosesDistinctExpertsFromLogitsThatAreNoNumbers) {
  constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  const std::vector logits{kNan, kNan,       -kNan,     kNan,  //
                           kNan, -kInfinity, 1.F,       kNan,  //
                           0.F,  kNan,       kInfinity, -1.F};
  const RouteTokens op =
      routing_of({.tokens = 3, .experts = 4, .per_token = 3}, matrix_of(logits, kF32, 3, 4));
  stream().launch(op);
  EXPECT_EQ(experts_of(op), (std::vector{0, 1, 2, 2, 0, 1, 2, 0, 3}));
}

TEST_F(ExpertsTest, DispatchesRowsWithTheirScalesAndLeavesThePadding) {
  using enum Scaling::Kind;
  std::vector<RowFormat> formats{kI8, {kI8, {kAsymmetric}}, {kF8, {kPerGroup}}, kBF16, kF16};
  for (const RowFormat& format : formats) {
    for (const auto& [tokens, width] : {std::pair{0, 16}, {1, 2320}, {45, 144}, {3, 0}}) {
      const RouteTokens routing = routed({tokens, 20, 11, {4, 17}});
      const Rows x = poisoned_rows(format, tokens, width, 16);
      const DType floats = is_float(format.dtype) ? format.dtype : kBF16;
      stream().launch(Activate{.x = normal_matrix(floats, tokens, width), .out = x});
      const Rows out = poisoned_rows(format, routing.blocks.rows(), width, 32);
      stream().launch(DispatchRows{x, routing.routes, out});

      std::vector<bool> used(out.values.rows);
      for (int i = 0; const int place : places_of(routing)) {
        const int token = i++ / routing.routes.per_token;
        if (place < 0) continue;
        used[place] = true;
        ASSERT_TRUE(all_close(read(out.slice({place, place + 1})),
                              read(x.slice({token, token + 1})), 0, 0));
      }
      for (int row = 0; row < out.values.rows; ++row) {
        const std::vector<std::byte> bytes = download(out.values.row(row), out.values.row_bytes());
        ASSERT_TRUE(used[row] || std::ranges::count(bytes, std::byte{0xFF}) == std::ssize(bytes));
      }
    }
  }
}

TEST_F(ExpertsTest, CombinesAnyRangeOfTokensWithoutReadingPadding) {
  for (const DType dtype : float_dtypes()) {
    for (const auto& [per_token, width] : {std::pair{1, 8}, {8, 1096}, {11, 64}}) {
      const RouteTokens routing = routed({30, 20, per_token, {4, 17}});
      const std::vector<std::int32_t> places = places_of(routing);
      const std::vector<float> weights = download(routing.routes.weights, places.size());
      std::vector<float> sorted(std::size_t{1} * routing.blocks.rows() * width, std::nanf(""));
      for (const int place : places) {
        if (place >= 0)
          std::generate_n(&sorted[place * width], width, [&] { return uniform(-2, 2); });
      }
      const Matrix x = matrix_of(sorted, dtype, routing.blocks.rows(), width, 8);
      const std::vector<double> values = read(x);

      for (const Range tokens : {Range{0, 30}, Range{7, 20}, Range{30, 30}}) {
        std::vector<double> expected(std::size_t{1} * tokens.size() * width);
        for (int i = tokens.begin * per_token; i < tokens.end * per_token; ++i) {
          for (int col = 0; col < width && places[i] >= 0; ++col) {
            expected[(i / per_token - tokens.begin) * width + col] +=
                weights[i] * values[places[i] * width + col];
          }
        }
        const Matrix out = guarded_matrix(dtype, tokens.size(), width, 8);
        stream().launch(CombineRows{x, routing.routes.from_token(tokens.begin), out});
        EXPECT_TRUE(holds_sums(out, expected, per_token));
        EXPECT_TRUE(band_is_intact(out));
      }
    }
  }
}

TEST_F(ExpertsTest, RefusesOperandsThatDoNotFit) {
  const RouteTokens op = routed({.tokens = 40});
  EXPECT_THAT(refusal_after(op, [](RouteTokens& bad) { bad.logits.dtype = kBF16; }),
              HasSubstr("logits is"));
  EXPECT_THAT(refusal_after(op, [](RouteTokens& bad) { bad.routes.per_token = 9; }),
              HasSubstr("columns of logits"));
  EXPECT_THAT(refusal_after(op, [](RouteTokens& bad) { bad.routes.per_token = 0; }),
              HasSubstr("experts per token"));
  EXPECT_THAT(refusal_after(op, [](RouteTokens& bad) { bad.own = {1, 9}; }), HasSubstr("own is"));
  EXPECT_THAT(refusal_after(op, [](RouteTokens& bad) { bad.own = {1, 8}; }),
              HasSubstr("own experts"));
  EXPECT_THAT(refusal_after(op, [](RouteTokens& bad) { --bad.blocks.count; }),
              HasSubstr("too few"));
  EXPECT_THAT(refusal_after(op, [](RouteTokens& bad) { bad.blocks.block_rows = 48; }),
              HasSubstr("block_rows"));

  const DispatchRows dispatch{poisoned_rows(kBF16, 40, 16), op.routes,
                              poisoned_rows(kBF16, op.blocks.rows(), 16)};
  EXPECT_THAT(refusal_after(dispatch, [](DispatchRows& bad) { bad.out.values.cols = 8; }),
              HasSubstr("out is"));
  EXPECT_THAT(
      refusal_after(dispatch, [&](DispatchRows& bad) { bad.out = poisoned_rows(kI8, 99, 16); }),
      HasSubstr("format of x"));
  const CombineRows combine{dispatch.out.values, op.routes, dispatch.x.values};
  EXPECT_THAT(refusal_after(combine, [](CombineRows& bad) { bad.x.dtype = kF16; }),
              HasSubstr("x is"));
  EXPECT_THAT(refusal_after(combine, [](CombineRows& bad) { bad.routes.weights = nullptr; }),
              HasSubstr("weights are null"));
}

// Arenas are sized for the most tokens.
TEST(ExpertBlocks, NeverTakeFewerRowsForMoreTokens) {
  for (const auto& [experts, per_token] : {std::pair{1, 1}, {8, 2}, {60, 4}, {128, 8}, {512, 10}}) {
    for (const int own : {1, ceil_div(experts, 50), ceil_div(experts, 3), experts}) {
      for (int tokens = 0; tokens < 5000; ++tokens) {
        ASSERT_LE(blocks_for(tokens, per_token, experts, own).rows(),
                  blocks_for(tokens + 1, per_token, experts, own).rows());
      }
    }
  }
}

}  // namespace
}  // namespace weft::test
