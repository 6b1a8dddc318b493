// On CUDA each of these head sizes has tiles, steps and pages of its own.
#include "attention_test.h"

namespace weft::test {
namespace {

class AttentionHeadTest : public AttentionTest, public testing::WithParamInterface<int> {
 protected:
  static HeadMap heads(int kv_heads, int group) {
    return {kv_heads * group, kv_heads, GetParam(), group};
  }
};

TEST_P(AttentionHeadTest, ServesGroupsBeyondATileAndPartialOnes) {
  for (const HeadMap map : {heads(1, 19), HeadMap{5, 3, GetParam(), 3, 2}}) {
    SCOPED_TRACE(map.query_heads);
    expect_correct({.heads = map, .sequences = {{1, 70}, {1, 5}, {29, 90}, {3, 3}}}, DType::kF16);
  }
}

TEST_P(AttentionHeadTest, SegmentsAndWindowsMayEndAnywhereInAPage) {
  for (const int window : {0, 1, 17, 65}) {
    SCOPED_TRACE(window);
    expect_correct({.heads = heads(1, 1),
                    .sequences = {{1, 16}, {1, 81}, {129, 129}, {15, 15}, {17, 48}, {33, 209}},
                    .window = window});
  }
}

TEST_P(AttentionHeadTest, DecodesLongContextsAndLargeBatches) {
  expect_correct({.heads = heads(1, 2), .sequences = {{1, 4500}, {1, 600}}});
  Case c{.heads = heads(1, 2), .sequences = {{1, 300}}};
  for (int i = 0; i < 420; ++i) c.sequences.push_back({1, i % 9});
  expect_correct(c);
}

// On Hopper a block then takes many tiles in a row: of one step, of several, and of padding.
TEST_P(AttentionHeadTest, TwoSmsServeAllTiles) {
  Case c{.heads = heads(2, 2), .sequences = {{70, 200}, {3, 0}}};
  for (int i = 0; i < 12; ++i) c.sequences.push_back({2 + i % 3, i % 4 == 0 ? 40 * i + 9 : 5 + i});
  for (const bool fp8 : {false, true}) {
    SCOPED_TRACE(fp8);
    c.fp8 = fp8;
    Problem problem = make(c);
    problem.op.sm_budget = 2;
    stream().launch(problem.op);
    expect_written(problem);
  }
}

TEST_P(AttentionHeadTest, AnFp8CacheMeetsQueriesOfAnyMagnitude) {
  for (const float magnitude : {1e-12F, 1e12F}) {
    SCOPED_TRACE(magnitude);
    Problem problem = make({.heads = heads(2, 2),
                            .query_deviation = 2 * magnitude,
                            .fp8 = true,
                            .soft_cap = 5,
                            .bias = Bias::kLinear});
    problem.op.scale /= magnitude;
    stream().launch(problem.op);
    expect_written(problem);
  }
}

TEST_P(AttentionHeadTest, CuttingAPrefillChangesNoBit) {
  for (const bool fp8 : {false, true}) {
    const Attention op = make({.heads = heads(1, 2),
                               .sequences = {{200, 200}},
                               .window = 90,
                               .query_deviation = 10,
                               .fp8 = fp8})
                             .op;
    EXPECT_TRUE(all_close(result_in_pieces(op, 7), result_in_pieces(op, 200), 0, 0)) << fp8;
  }
}

INSTANTIATE_TEST_SUITE_P(Sizes, AttentionHeadTest, testing::Values(80, 96, 256),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace weft::test
