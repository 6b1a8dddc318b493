#include "row_op_test.h"

namespace weft::test {
namespace {

using Ids = std::vector<std::int32_t>;

class LookupTest : public RowOpTest {
 protected:
  static constexpr int kWidth = 2064;
  static constexpr int kZeros = -1;

  std::vector<double> pick(const Matrix& table, const Ids& rows) {
    std::vector<double> picked;
    for (const int row : rows) {
      const std::vector<double> values =
          row == kZeros ? std::vector<double>(table.cols) : read(table.slice_rows({row, row + 1}));
      picked.insert(picked.end(), values.begin(), values.end());
    }
    return picked;
  }
};

TEST_F(LookupTest, EmbedReadsItsShardAndZerosElsewhere) {
  for (const DType dtype : float_dtypes()) {
    const Matrix table = normal_matrix(dtype, 5, kWidth, 1, kPadding);
    const Matrix out = poisoned_matrix(dtype, 5, kWidth, kPadding);
    stream().launch(Embed{
        .tokens = upload(Ids{9, 10, 14, 15, INT32_MAX}), .token_table = {table, 10}, .out = out});
    EXPECT_EQ(read(out), pick(table, {kZeros, 0, 4, kZeros, kZeros}));
    expect_padding_untouched(out);
  }
}

TEST_F(LookupTest, EmbedResolvesFedBackTokens) {
  const Matrix table = normal_matrix(DType::kBF16, 5, kWidth);
  const Matrix out = poisoned_matrix(DType::kBF16, 3, kWidth);
  stream().launch(Embed{.tokens = upload(Ids{fed_back_token(2), 1, fed_back_token(0)}),
                        .last_tokens = upload(Ids{3, 0, 4}),
                        .token_table = {table},
                        .out = out});
  EXPECT_EQ(read(out), pick(table, {4, 1, 3}));
}

TEST_F(LookupTest, EmbedAddsThePositionsOfItsShard) {
  const Matrix tokens = normal_matrix(DType::kF16, 2, kWidth);
  const Matrix positions = normal_matrix(DType::kF16, 2, kWidth);
  const Matrix out = poisoned_matrix(DType::kF16, 3, kWidth);
  stream().launch(Embed{.tokens = upload(Ids{1, 7, 0}),
                        .positions = upload(Ids{4, 5, 6}),
                        .token_table = {tokens},
                        .position_table = {positions, 4},
                        .out = out});
  std::vector<double> expected = pick(tokens, {1, kZeros, 0});
  const std::vector<double> added = pick(positions, {0, 1, kZeros});
  for (std::size_t i = 0; i < expected.size(); ++i) expected[i] += added[i];
  expect_rows({out}, expected);
}

TEST_F(LookupTest, AnEmptyShardEmbedsZeros) {
  const Matrix out = poisoned_matrix(DType::kBF16, 2, kWidth);
  stream().launch(Embed{.tokens = upload(Ids{0, 1}), .out = out});
  EXPECT_EQ(read(out), pick(out, {kZeros, kZeros}));
}

TEST_F(LookupTest, GatherRowsCopiesRowsOfAnyDtype) {
  const Ids indices{6, 0, 6, 3};
  for (const DType dtype : {DType::kBF16, DType::kF32, DType::kI8}) {
    const Matrix x = normal_matrix(dtype, 7, kWidth, 30, 2 * kPadding);
    const Matrix out = poisoned_matrix(dtype, 4, kWidth, kPadding);
    stream().launch(GatherRows{.x = x, .indices = upload(indices), .out = out});
    EXPECT_EQ(read(out), pick(x, indices));
    expect_padding_untouched(out);
  }
}

TEST_F(LookupTest, NoRowsNeedNoIndices) {
  const Matrix x = poisoned_matrix(DType::kBF16, 2, 16);
  EXPECT_NO_THROW(stream().launch(Embed{.token_table = {x}, .out = x.slice_rows({0, 0})}));
  EXPECT_NO_THROW(stream().launch(GatherRows{.x = x, .out = x.slice_rows({0, 0})}));
}

TEST_F(LookupTest, RefusesMismatchedOperands) {
  const Matrix x = poisoned_matrix(DType::kBF16, 2, 32);
  const Matrix narrow = x.slice_cols({0, 16});
  const std::int32_t* ids = upload(Ids{0, 1});
  EXPECT_THAT(refusal(Embed{.token_table = {x}, .out = x}), HasSubstr("tokens is null"));
  EXPECT_THAT(refusal(Embed{.tokens = ids, .token_table = {narrow}, .out = x}),
              HasSubstr("token_table is"));
  EXPECT_THAT(refusal(Embed{.tokens = ids, .position_table = {x}, .out = x}),
              HasSubstr("positions is null"));
  EXPECT_THAT(refusal(GatherRows{.x = x, .indices = ids, .out = narrow}), HasSubstr("out is"));
  EXPECT_THAT(refusal(GatherRows{.x = x, .out = x}), HasSubstr("indices is null"));
}

}  // namespace
}  // namespace weft::test
