#include "row_op_test.h"
#include "weft/tests/support/capability.h"

namespace weft::test {
namespace {

class AddNormTest : public RowOpTest {
 protected:
  AddNorm::Output output(NormKind kind, const Matrix& like, RowFormat format) {
    return {random_norm(kind, like.dtype, like.cols),
            poisoned_rows(format, like.rows, like.cols, kPadding)};
  }

  // Updates the residual in place.
  AddNorm plain(NormKind kind, DType dtype, RowFormat out, int rows, int width) {
    const Matrix residual = normal_matrix(dtype, rows, width, 1, kPadding);
    return {.branch = normal_matrix(dtype, rows, width, 1, 2 * kPadding),
            .residual_in = residual,
            .residual = residual,
            .outputs = {output(kind, residual, out)},
            .output_count = 1};
  }

  AddNorm on_sums(AddNorm op) {
    op.branch = random_sums(op.branch.rows, op.branch.cols);
    op.branch_scale = random_scale(op.branch.rows);
    return op;
  }

  void expect_correct(const AddNorm& op) {
    std::vector<double> sum = scaled(op.branch, op.branch_scale);
    add(sum, op.bias);
    sum = normalized(sum, op.branch_norm);
    add(sum, op.residual_in);

    stream().launch(op);
    expect_rows({op.residual}, sum);
    expect_padding_untouched(op.residual);
    for (const AddNorm::Output& out : std::span(op.outputs).first(op.output_count)) {
      expect_rows(out.rows, normalized(read(op.residual), out.norm));
      expect_padding_untouched(out.rows.values);
    }
  }
};

TEST_F(AddNormTest, EachKindMatchesItsDefinition) {
  for (const DType dtype : float_dtypes()) {
    for (const NormKind kind : {NormKind::kNone, NormKind::kRms, NormKind::kLayer}) {
      for (const RowFormat out : formats_with(dtype)) {
        SCOPED_TRACE(testing::Message() << name_of(dtype) << " to " << describe(out) << ", kind "
                                        << static_cast<int>(kind));
        expect_correct(plain(kind, dtype, out, 5, 592));
      }
    }
  }
}

TEST_F(AddNormTest, TakesAnyShape) {
  const std::pair<int, int> shapes[] = {{1, 16},    {1, 4096},  {300, 256}, {3, 5136},
                                        {2, 16384}, {2, 18432}, {0, 64}};
  for (const auto& [rows, width] : shapes) {
    if (width > 16384 && lacks_clusters()) continue;
    SCOPED_TRACE(testing::Message() << rows << " x " << width);
    for (const RowFormat out : {RowFormat(DType::kI8), kFp8Groups, kAsymmetric}) {
      expect_correct(plain(NormKind::kLayer, DType::kBF16, out, rows, width));
    }
  }
}

TEST_F(AddNormTest, AppliesBiasBranchNormAndTwoOutputs) {
  for (const DType dtype : float_dtypes()) {
    AddNorm op = plain(NormKind::kRms, dtype, DType::kI8, 4, 1040);
    op.bias = normal_matrix(dtype, 1, 1040);
    op.branch_norm = random_norm(NormKind::kRms, dtype, 1040);
    op.residual = poisoned_matrix(dtype, 4, 1040, kPadding);
    op.outputs[1] = output(NormKind::kLayer, op.branch, dtype);
    op.output_count = 2;
    expect_correct(op);
  }
}

TEST_F(AddNormTest, EachNormAddsItsOwnOffsetToItsWeight) {
  for (const DType dtype : float_dtypes()) {
    AddNorm op = plain(NormKind::kRms, dtype, dtype, 4, 1040);
    op.outputs[0].norm.weight_offset = 1;
    expect_correct(op);
    op.branch_norm = random_norm(NormKind::kRms, dtype, 1040, 0.5F);
    op.outputs[1] = output(NormKind::kLayer, op.branch, DType::kI8);
    op.outputs[1].norm.weight_offset = -0.25F;
    op.output_count = 2;
    expect_correct(op);
    op.branch_scale.global = 0.3F;
    expect_correct(op);
  }
}

TEST_F(AddNormTest, ScalesTheAddedBranchButNotItsBias) {
  for (const DType dtype : float_dtypes()) {
    for (const InputScale scale : {random_scale(3, 2), {.global = 0.22F}}) {
      AddNorm op = plain(NormKind::kRms, dtype, dtype, 3, 144);
      op.branch_scale = scale;
      op.bias = normal_matrix(dtype, 1, 144);
      expect_correct(op);
    }
  }
}

TEST_F(AddNormTest, DequantizeAndResidualAddTakesInt32Sums) {
  for (const DType dtype : float_dtypes()) {
    for (const auto& [rows, width] : {std::pair{0, 64}, {1, 8}, {70, 264}, {2, 18440}}) {
      if (width > 16384 && lacks_clusters()) continue;
      expect_correct(on_sums(plain(NormKind::kNone, dtype, dtype, rows, width)));
    }
  }
}

TEST_F(AddNormTest, NormAndQuantizeNeedsNoResidual) {
  for (const RowFormat out : kQuantizedFormats) {
    SCOPED_TRACE(describe(out));
    AddNorm op = plain(NormKind::kRms, DType::kF16, out, 3, 272);
    op.residual_in = {};
    op.branch = op.residual;
    const std::vector<double> before = read(op.branch);
    expect_correct(op);
    EXPECT_EQ(read(op.branch), before);
  }
}

TEST_F(AddNormTest, AddNormAndQuantizeGivesEachOutputItsOwnScaling) {
  for (std::size_t i = 0; i < kQuantizedFormats.size(); ++i) {
    SCOPED_TRACE(describe(kQuantizedFormats[i]));
    AddNorm op = plain(NormKind::kRms, DType::kBF16, kQuantizedFormats[i], 3, 272);
    op.outputs[1] =
        output(NormKind::kLayer, op.branch, kQuantizedFormats[(i + 1) % kQuantizedFormats.size()]);
    op.output_count = 2;
    expect_correct(op);
  }
}

TEST_F(AddNormTest, DequantizeAddNormAndQuantizeIsOnePass) {
  for (const DType dtype : float_dtypes()) {
    for (const RowFormat out : kQuantizedFormats) {
      SCOPED_TRACE(describe(out));
      AddNorm op = on_sums(plain(NormKind::kRms, dtype, out, 5, 1040));
      op.bias = normal_matrix(dtype, 1, 1040);
      expect_correct(op);
    }
  }
}

TEST_F(AddNormTest, StartsTheResidualWhenThereIsNone) {
  AddNorm op = plain(NormKind::kRms, DType::kF16, DType::kF16, 3, 64);
  op.residual_in = {};
  expect_correct(op);
}

TEST_F(AddNormTest, LayerNormSurvivesALargeMean) {
  // Mean 1024 and deviation 1: the mean of squares less the squared mean would lose every digit.
  std::vector<float> values(512);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = i % 2 == 0 ? 1023 : 1025;
  AddNorm op = plain(NormKind::kLayer, DType::kF16, DType::kF16, 1, 512);
  op.branch = matrix_of(values, DType::kF16, 1, 512);
  op.residual_in = {};
  expect_correct(op);
}

TEST_F(AddNormTest, ANormalizedResidualIsTheFirstOutputUnquantized) {
  AddNorm op = plain(NormKind::kLayer, DType::kBF16, DType::kI8, 3, 96);
  op.residual_in = {};
  op.normalized_residual = true;
  op.outputs[1] = output(NormKind::kRms, op.branch, DType::kBF16);
  op.output_count = 2;
  stream().launch(op);
  const std::vector<double> first = normalized(read(op.branch), op.outputs[0].norm);
  expect_rows({op.residual}, first);
  expect_rows(op.outputs[0].rows, first);
  expect_rows(op.outputs[1].rows, normalized(read(op.branch), op.outputs[1].norm));
}

TEST_F(AddNormTest, ARowDoesNotDependOnItsBatch) {
  AddNorm op = plain(NormKind::kRms, DType::kBF16, DType::kI8, 150, 2048);
  op.residual_in = {};
  stream().launch(op);
  const Range last{149, 150};
  const std::vector<double> in_batch = read(op.outputs[0].rows.slice(last));

  op.branch = op.branch.slice_rows(last);
  op.residual = op.residual.slice_rows(last);
  op.outputs[0].rows = poisoned_rows(DType::kI8, 1, 2048);
  stream().launch(op);
  EXPECT_EQ(read(op.outputs[0].rows), in_batch);
}

TEST_F(AddNormTest, RefusesMismatchedOperands) {
  const auto refusal_with = [&](auto change) {
    AddNorm op = plain(NormKind::kRms, DType::kBF16, DType::kI8, 2, 32);
    change(op);
    return refusal(op);
  };
  EXPECT_THAT(refusal_with([](AddNorm& op) { op.output_count = 0; }), HasSubstr("output_count"));
  EXPECT_THAT(refusal_with([](AddNorm& op) { op.residual.rows = 1; }), HasSubstr("residual is"));
  EXPECT_THAT(refusal_with([](AddNorm& op) { op.bias = op.branch; }), HasSubstr("bias is"));
  EXPECT_THAT(refusal_with([](AddNorm& op) { op.branch_norm.kind = NormKind::kRms; }),
              HasSubstr("branch_norm.weight"));
  EXPECT_THAT(refusal_with([](AddNorm& op) { op.outputs[0].norm.epsilon = -1; }),
              HasSubstr("epsilon"));
  EXPECT_THAT(refusal_with([](AddNorm& op) { op.outputs[0].norm.weight_offset = NAN; }),
              HasSubstr("weight_offset"));
  EXPECT_THAT(refusal_with([](AddNorm& op) { op.branch.dtype = DType::kI8; }),
              HasSubstr("branch is int8"));
  EXPECT_THAT(refusal_with([](AddNorm& op) { op.branch.dtype = op.residual.dtype = DType::kI32; }),
              HasSubstr("residual is int32"));
  EXPECT_THAT(refusal_with([](AddNorm& op) { op.branch_scale.global = std::nanf(""); }),
              HasSubstr("branch_scale.global"));
}

}  // namespace
}  // namespace weft::test
