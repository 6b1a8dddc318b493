// The soft cap and ALiBi.
#include "attention_test.h"

namespace weft::test {
namespace {

struct Rule {
  const char* name;
  float soft_cap = 0;
  Bias bias = Bias::kNone;
};

class AttentionScoreTest : public AttentionTest, public testing::WithParamInterface<Rule> {
 protected:
  static Case ruled(Case c) {
    c.soft_cap = GetParam().soft_cap;
    c.bias = GetParam().bias;
    return c;
  }
};

TEST_P(AttentionScoreTest, MatchesReferenceInEveryTypeAndHeadSize) {
  for (const DType dtype : float_dtypes()) {
    for (const int size : {64, 80, 96, 128, 256}) {
      SCOPED_TRACE(size);
      expect_correct(ruled({.heads = {4, 2, size, 2},
                            .sequences = {{1, 1}, {1, 33}, {1, 0}, {9, 9}, {3, 0}, {10, 200}}}),
                     dtype);
    }
  }
}

TEST_P(AttentionScoreTest, EachHeadOfAnyGroupHasItsOwnSlope) {
  for (const HeadMap heads :
       {HeadMap{3, 3, 64, 1}, HeadMap{9, 3, 128, 7, 6}, HeadMap{24, 2, 64, 32, 29}}) {
    SCOPED_TRACE(heads.query_heads);
    expect_correct(ruled({.heads = heads, .sequences = {{1, 150}, {45, 77}}}), DType::kF16);
  }
}

TEST_P(AttentionScoreTest, AWindowStillHidesOlderKeys) {
  for (const int window : {1, 31, 200}) {
    SCOPED_TRACE(window);
    expect_correct(ruled({.sequences = {{1, 20}, {1, 701}, {70, 333}}, .window = window}));
  }
}

TEST_P(AttentionScoreTest, SplitsOfALongContextAgreeOnDistances) {
  expect_correct(ruled({.heads = {8, 1, 64, 8}, .sequences = {{1, 9001}, {2, 2500}}}), DType::kF16);
}

TEST_P(AttentionScoreTest, ServesScoresFarBeyondTheCapAndQueriesOfZeros) {
  for (const float deviation : {40.0F, 1e-44F}) {
    SCOPED_TRACE(deviation);
    expect_correct(ruled({.sequences = {{1, 600}, {20, 300}}, .query_deviation = deviation}));
  }
}

TEST_P(AttentionScoreTest, CuttingAPrefillChangesNoBit) {
  const Attention op = make(ruled({.sequences = {{300, 300}}, .query_deviation = 10})).op;
  const std::vector<double> whole = result_in_pieces(op, 300);
  EXPECT_TRUE(all_close(result_in_pieces(op, 7), whole, 0, 0));
  EXPECT_TRUE(on_cuda() || all_close(result_in_pieces(op, 1), whole, 0, 0));
}

INSTANTIATE_TEST_SUITE_P(Rules, AttentionScoreTest,
                         testing::Values(Rule{"SoftCap", 3}, Rule{"Alibi", 0, Bias::kLinear},
                                         Rule{"SquareRootAlibi", 0, Bias::kSquareRoot},
                                         Rule{"SoftCapThenAlibi", 4, Bias::kLinear}),
                         [](const auto& rule) { return rule.param.name; });

// Near a cap this high, an 11-bit tanh would be off by many roundings of a weight.
TEST_F(AttentionTest, GemmasCapIsAsExactAsFloat16) {
  for (const float deviation : {2.0F, 30.0F}) {
    SCOPED_TRACE(deviation);
    expect_correct({.heads = {2, 1, 256, 2},
                    .sequences = {{1, 600}, {40, 200}},
                    .query_deviation = deviation,
                    .soft_cap = 50},
                   DType::kF16);
  }
}

}  // namespace
}  // namespace weft::test
