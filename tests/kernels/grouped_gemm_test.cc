#include "activation_reference.h"
#include "packed_test.h"

namespace weft::test {
namespace {

using enum DType;
using enum Scaling::Kind;

constexpr int kExperts = 5;
constexpr std::array kBlockRows{16, 32, 64, 128};

struct Shape {
  int block_rows = 16;
  int outputs = 0;  // Of an expert.
  int depth = 0;
  int sm_budget = 0;
};

class GroupedGemmTest : public PackedTest {
 protected:
  // An expert without rows, one with several blocks, and blocks that are not in use.
  ExpertBlocks sorted(int block_rows) {
    blocks_ = {{0, 1}, {2, block_rows}, {2, 9}, {3, block_rows - 1}, {4, block_rows}, {}, {}};
    return {upload(blocks_), static_cast<int>(blocks_.size()), block_rows, kExperts};
  }

  std::vector<RowFormat> formats() {
    std::vector<RowFormat> all{kBF16, kF16, kI8, {kI8, {kAsymmetric}}};
    if (device().info().multiplies_fp8) all.insert(all.end(), {kF8, {kF8, {kPerGroup}}});
    return all;
  }

  // Small whole numbers with scales that are powers of two, so that sums are exact even in FP8.
  Rows operand(RowFormat format, int rows, int cols) {
    const std::vector<float> values = sparse_signs(rows, cols);
    Rows result{matrix_of(values, format.dtype, rows, cols, 16), nullptr, nullptr, format.scaling};
    if (is_float(format.dtype)) return result;
    std::vector<float> scales(static_cast<std::size_t>(rows) * result.scales_per_row());
    std::ranges::generate(scales, [&] { return 1.F / between(1, 2); });
    result.scales = upload(scales);
    if (format.scaling.has_zeros()) {
      std::vector<std::int32_t> zeros(rows);
      std::ranges::generate(zeros, [&] { return between(-1, 1); });
      result.zeros = upload(zeros);
    }
    return result;
  }

  void poison_padding(const Matrix& x, int block_rows) {
    const void* poison = poisoned(x.row_bytes());
    for (int row = 0; row < x.rows; ++row) {
      if (row % block_rows >= blocks_[row / block_rows].rows) {
        stream().copy(x.row(row), poison, x.row_bytes());
      }
    }
  }

  Gemm random_op(RowFormat format, DType floats, const Shape& shape) {
    const ExpertBlocks blocks = sorted(shape.block_rows);
    const bool zeros = format.scaling.has_zeros();
    Gemm op{.x = operand(format, blocks.rows(), shape.depth),
            .w = operand(zeros ? kI8 : format, kExperts * shape.outputs, shape.depth),
            .out = guarded_matrix(floats, blocks.rows(), shape.outputs, 8),
            .sm_budget = shape.sm_budget,
            .by_expert = blocks};
    if (zeros) op.w_sums = sums_of(op.w.values);
    poison_padding(op.x.values, shape.block_rows);
    return op;
  }

  // Calls check(rows, their product with their expert's weights) for each block in use.
  void for_each_block(const Rows& x, std::span<const double> w, int block_rows, int outputs,
                      const std::function<void(Range, const std::vector<double>&)>& check) {
    const std::size_t size = w.size() / kExperts;
    for (int first = 0; const ExpertBlock& block : blocks_) {
      const Range rows{first, first + block.rows};
      SCOPED_TRACE(::testing::Message() << "rows from " << first << " in blocks of " << block_rows
                                        << ", N " << outputs << ", K " << x.values.cols);
      check(rows, product(read(x.slice(rows)), w.subspan(block.expert * size, size), {}, block.rows,
                          outputs));
      first += block_rows;
    }
  }

  void expect_sums(const Rows& x, std::span<const double> w, int block_rows, const Matrix& out) {
    for_each_block(x, w, block_rows, out.cols, [&](Range rows, const auto& expected) {
      EXPECT_TRUE(holds_sums(out.slice_rows(rows), expected, x.values.cols));
    });
    EXPECT_TRUE(band_is_intact(out));
  }

  void expect_correct(const Shape& shape, DType floats_of_bytes = kBF16) {
    for (const RowFormat& format : formats()) {
      SCOPED_TRACE(name_of(format.dtype));
      const bool keeps_dtype = is_float(format.dtype) && floats_of_bytes != kF32;
      const Gemm op = random_op(format, keeps_dtype ? format.dtype : floats_of_bytes, shape);
      stream().launch(op);
      expect_sums(op.x, read(op.w), shape.block_rows, op.out);
    }
  }

  void expect_correct(const std::vector<Format>& formats, const Shape& shape) {
    for (int turn = 0; Format format : formats) {
      format.order = false;
      SCOPED_TRACE(format);
      const DType dtype = turn++ % 2 == 0 ? kBF16 : kF16;
      const Layer layer = packed_layer(format, dtype, {kExperts * shape.outputs, shape.depth});
      const ExpertBlocks blocks = sorted(shape.block_rows);
      const PackedGemm op{.x = normal_matrix(dtype, blocks.rows(), shape.depth),
                          .w = layer.repack.to,
                          .out = guarded_matrix(dtype, blocks.rows(), shape.outputs, 8),
                          .by_expert = blocks};
      poison_padding(op.x, shape.block_rows);
      stream().launch(op);
      expect_sums({op.x}, layer.weights, shape.block_rows, op.out);
    }
  }

 private:
  std::vector<ExpertBlock> blocks_;
};

TEST_F(GroupedGemmTest, MultipliesEachBlockByItsExpert) {
  for (const int block_rows : kBlockRows) {
    expect_correct({block_rows, 24, 272}, kF16);
    expect_correct({block_rows, 328, 48});
  }
}

TEST_F(GroupedGemmTest, TakesLongRowsFewSmsAndAnOutputOfFloat32) {
  expect_correct({16, 16, 8192});
  expect_correct({128, 8, on_cuda() ? 4096 : 16});
  for (const int sm_budget : {1, 2, 5}) {
    expect_correct({16, 136, 160, sm_budget});
    expect_correct({128, 136, on_cuda() ? 400 : 16, sm_budget});
  }
  expect_correct({32, 21, 144}, kF32);
}

TEST_F(GroupedGemmTest, TakesAnEmptyShard) {
  for (const Shape& shape : {Shape{16, 0, 32}, Shape{64, 32, 0}}) {
    expect_correct(shape);
    expect_correct(main_formats(), shape);
  }
}

TEST_F(GroupedGemmTest, MultipliesByPackedWeights) {
  expect_correct(all_formats(), {16, 48, 264});
  for (const int block_rows : kBlockRows) expect_correct(main_formats(), {block_rows, 80, 136});
  if (on_cuda()) {
    expect_correct(main_formats(), {16, 32, 8192});
    expect_correct(main_formats(), {128, 1424, 128});
  }
}

TEST_F(GroupedGemmTest, AppliesEachExpertsOwnGate) {
  constexpr int kWidth = 88;
  constexpr double kFunctionError = 1e-5;
  for (const int block_rows : kBlockRows) {
    for (const RowFormat& format : formats()) {
      const DType floats = is_float(format.dtype) ? format.dtype : kBF16;
      const Gemm both = random_op(format, floats, {block_rows, 2 * kWidth, 144});
      const GatedGemm op{
          both, Activation::kSilu, {guarded_matrix(floats, both.out.rows, kWidth, 8)}};
      stream().launch(op);
      for_each_block(
          both.x, read(both.w), block_rows, 2 * kWidth, [&](Range rows, const auto& sums) {
            std::vector<double> expected;
            for (int i = 0; i < rows.size() * kWidth; ++i) {
              const double* gate = &sums[i / kWidth * 2 * kWidth + i % kWidth];
              expected.push_back(activated(op.function, *gate) * gate[kWidth]);
            }
            EXPECT_TRUE(all_close(read(op.out.slice(rows)), expected,
                                  unit_roundoff(floats) + kFunctionError, kFunctionError))
                << name_of(format.dtype);
          });
      EXPECT_TRUE(band_is_intact(op.out.values));
    }
  }
}

TEST_F(GroupedGemmTest, RefusesOperandsThatDoNotFit) {
  const Gemm op = random_op(kBF16, kBF16, {16, 16, 16});
  EXPECT_THAT(refusal_after(op, [](Gemm& bad) { --bad.by_expert.count; }),
              HasSubstr("rows of its blocks"));
  EXPECT_THAT(refusal_after(op, [](Gemm& bad) { bad.by_expert.experts = 3; }),
              HasSubstr("for each expert"));
  EXPECT_THAT(refusal_after(op, [](Gemm& bad) { bad.by_expert.experts = 2; }), HasSubstr("out is"));
  EXPECT_THAT(refusal_after(op, [](Gemm& bad) { bad.by_expert.blocks = nullptr; }),
              HasSubstr("blocks is null"));
  EXPECT_THAT(refusal_after(op, [](Gemm& bad) { bad.bias = bad.out.slice_rows({0, 1}); }),
              HasSubstr("no bias"));

  const auto packed = [&](const Format& format, int outputs) {
    const PackedGemm bad{.x = op.x.values,
                         .w = packed_layer(format, kBF16, {kExperts * outputs, 16}).repack.to,
                         .out = op.out.slice_cols({0, outputs}),
                         .by_expert = op.by_expert};
    return error_of([&] { stream().launch(bad); });
  };
  EXPECT_THAT(packed({}, 8), HasSubstr("multiple of 16"));
  EXPECT_THAT(packed({.order = true}, 16), HasSubstr("without an order"));
}

}  // namespace
}  // namespace weft::test
