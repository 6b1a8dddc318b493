#include "row_op_test.h"

namespace weft::test {
namespace {

using CapLogitsTest = RowOpTest;

TEST_F(CapLogitsTest, MatchesItsDefinitionInAnyShape) {
  for (const auto& [rows, cols] : {std::pair{0, 8}, {2, 0}, {1, 1}, {70, 1025}, {2, 256'003}}) {
    SCOPED_TRACE(testing::Message() << rows << " x " << cols);
    const CapLogits op{normal_matrix(DType::kF32, rows, cols, 25, kPadding), 30};
    std::vector<double> expected = read(op.logits);
    for (double& logit : expected) logit = 30 * std::tanh(logit / 30);
    stream().launch(op);
    EXPECT_TRUE(all_close(read(op.logits), expected, kArithmeticError, 0));
    expect_padding_untouched(op.logits);
  }
}

TEST_F(CapLogitsTest, HugeLogitsBecomeTheCap) {
  const Matrix logits = matrix_of(std::vector{1e30F, -1e30F, INFINITY, 0.0F}, DType::kF32, 1, 4);
  stream().launch(CapLogits{logits, 30});
  EXPECT_THAT(read(logits), testing::ElementsAre(30, -30, 30, 0));
}

TEST_F(CapLogitsTest, RefusesBadArguments) {
  for (const float cap : {0.0F, -1.0F, INFINITY, NAN}) {
    EXPECT_THAT(refusal(CapLogits{poisoned_matrix(DType::kF32, 1, 8), cap}), HasSubstr("cap must"));
  }
  EXPECT_THAT(refusal(CapLogits{poisoned_matrix(DType::kF16, 1, 8), 30}), HasSubstr("logits is"));
}

}  // namespace
}  // namespace weft::test
