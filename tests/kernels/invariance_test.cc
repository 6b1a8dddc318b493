// On a batch-invariant stream, any run of rows gives the bits that those rows have among all.
#include <numeric>

#include "packed_test.h"

namespace weft::test {
namespace {

using enum DType;
using enum Scaling::Kind;

class InvarianceTest : public PackedTest {
 protected:
  // An operator on some of the rows, which writes `out`.
  using OnRows = std::function<Op(Range rows, const Rows& out)>;

  int all_rows() const { return on_cuda() ? 700 : 40; }

  void expect_invariant(RowFormat format, int cols, const OnRows& on_rows) {
    const std::vector<double> whole = result_of({0, all_rows()}, format, cols, on_rows);
    for (const int count : kProductRows) {
      if (count >= all_rows()) break;
      const int first = between(0, all_rows() - count);
      ASSERT_TRUE(all_close(result_of({first, first + count}, format, cols, on_rows),
                            std::span(whole).subspan(first * cols, count * cols), 0, 0))
          << count << " rows from " << first;
    }
  }

  Rows normal_rows(RowFormat format, int rows, int cols, float deviation = 1) {
    if (is_float(format.dtype)) return {normal_matrix(format.dtype, rows, cols, deviation)};
    const Rows codes = poisoned_rows(format, rows, cols);
    stream().launch(Activate{.x = normal_matrix(kBF16, rows, cols, deviation), .out = codes});
    return codes;
  }

  std::vector<RowFormat> formats() {
    std::vector<RowFormat> all{kBF16, kI8};
    if (device().info().multiplies_fp8) all.insert(all.end(), {kF8, {kF8, {kPerGroup}}});
    return all;
  }

  // Few outputs and a long K, which a GPU would else deal out to several blocks.
  int depth() const { return on_cuda() ? 4096 : 272; }

  std::vector<double> result_of(Range rows, RowFormat format, int cols, const OnRows& on_rows) {
    if (!invariant_) {
      device().make_batch_invariant();
      invariant_ = device().make_stream(StreamRole::kCompute);
    }
    const Rows out = poisoned_rows(format, rows.size(), cols);
    const Op op = on_rows(rows, out);
    stream().synchronize();
    invariant_->launch(op);
    invariant_->synchronize();
    return read(out);
  }

 private:
  std::unique_ptr<Stream> invariant_;
};

TEST_F(InvarianceTest, HoldsForGemmWhateverTheEngineAndTheSms) {
  constexpr int kOutputs = 136;
  for (const RowFormat& format : formats()) {
    const Rows x = normal_rows(format, all_rows(), depth());
    const Rows w = normal_rows(format, kOutputs, depth());
    for (const DType dtype : {kBF16, kF32}) {
      SCOPED_TRACE(::testing::Message() << name_of(format.dtype) << " to " << name_of(dtype));
      const Matrix bias = normal_matrix(dtype, 1, kOutputs);
      expect_invariant(dtype, kOutputs, [&](Range rows, const Rows& out) {
        return Gemm{.x = x.slice(rows),
                    .w = w,
                    .bias = bias,
                    .out = out.values,
                    .sm_budget = between(0, 5),
                    .engine = static_cast<GemmEngine>(between(0, 2))};
      });
    }
  }
}

TEST_F(InvarianceTest, HoldsForGatedGemm) {
  constexpr int kWidth = 144;
  for (const RowFormat& format : formats()) {
    const Rows x = normal_rows(format, all_rows(), depth());
    const Rows w = normal_rows(format, 2 * kWidth, depth(), 0.02F);
    for (const Activation function : {Activation::kSilu, Activation::kGeluErf}) {
      SCOPED_TRACE(name_of(format.dtype));
      expect_invariant(format, kWidth, [&](Range rows, const Rows& out) {
        const Matrix both = poisoned_matrix(kBF16, rows.size(), 2 * kWidth);
        return GatedGemm{{.x = x.slice(rows), .w = w, .out = both}, function, out};
      });
    }
  }
}

TEST_F(InvarianceTest, HoldsForPackedGemm) {
  const Matrix x = normal_matrix(kBF16, all_rows(), depth());
  for (const Format& format : main_formats()) {
    SCOPED_TRACE(format);
    const PackedWeights w = packed_layer(format, kBF16, {40, depth()}).repack.to;
    expect_invariant(kF32, w.outputs, [&](Range rows, const Rows& out) {
      return PackedGemm{.x = x.slice_rows(rows), .w = w, .out = out.values};
    });
  }
}

// The tile follows the size of the blocks, which follows the number of tokens.
TEST_F(InvarianceTest, HoldsForGroupedProducts) {
  constexpr int kOutputs = 48;
  const int rows = on_cuda() ? 256 : 32;
  const auto expect_same_in_any_blocks = [&](auto op) {
    std::vector<double> first;
    for (int block_rows = kLeastExpertBlockRows; block_rows <= std::min(rows, kMostExpertBlockRows);
         block_rows *= 2) {
      const std::vector<ExpertBlock> blocks(rows / block_rows, {1, block_rows});
      op.by_expert = {upload(blocks), rows / block_rows, block_rows, 2};
      const auto result = result_of({0, rows}, kBF16, kOutputs, [&](Range, const Rows& out) {
        op.out = out.values;
        return op;
      });
      if (first.empty()) first = result;
      EXPECT_TRUE(all_close(result, first, 0, 0)) << "blocks of " << block_rows;
    }
  };
  for (const RowFormat& format : formats()) {
    expect_same_in_any_blocks(Gemm{.x = normal_rows(format, rows, depth()),
                                   .w = normal_rows(format, 2 * kOutputs, depth()),
                                   .out = {}});
  }
  for (Format format : main_formats()) {
    format.order = false;
    expect_same_in_any_blocks(
        PackedGemm{.x = normal_matrix(kBF16, rows, depth()),
                   .w = packed_layer(format, kBF16, {2 * kOutputs, depth()}).repack.to,
                   .out = {}});
  }
}

TEST_F(InvarianceTest, HoldsForActivations) {
  constexpr int kWidth = 2320;
  const Matrix x = normal_matrix(kBF16, all_rows(), kWidth, 2);
  const Matrix up = normal_matrix(kBF16, all_rows(), kWidth);
  for (const RowFormat& format : {RowFormat(kBF16), {kI8}, {kI8, {kAsymmetric}}, {kF8}}) {
    for (const Activation function : {Activation::kGeluTanh, Activation::kGeluErf}) {
      expect_invariant(format, kWidth, [&](Range rows, const Rows& out) {
        return Activate{function, x.slice_rows(rows), up.slice_rows(rows), out};
      });
    }
  }
}

// The rows are one sequence's. A run of them is one prefill, or else each is decoded on its own.
TEST_F(InvarianceTest, HoldsForAttentionInPrefillAndDecode) {
  const int skipped = on_cuda() ? 4500 : 50;
  const int blocks = ceil_div(skipped + all_rows(), kKvBlockTokens);
  std::vector<std::int32_t> table(blocks);
  std::iota(table.begin(), table.end(), 0);
  const std::int32_t* block_table = upload(table);
  const float* slopes = upload(std::vector{0.5F, 0.1F, 0.002F});
  for (int turn = 0; const int head_size : {64, 80, 96, 128, 256}) {
    for (const DType stored : {kBF16, kF8}) {
      const auto pages = [&] {
        return normal_matrix(stored, blocks * kKvBlockTokens, head_size).data;
      };
      const Attention whole{.queries = normal_matrix(kBF16, all_rows(), 3 * head_size, 3),
                            .heads = {3, 1, head_size, 3},
                            .cache = {pages(), pages(), stored, blocks},
                            .scale = 1 / std::sqrt(static_cast<float>(head_size)),
                            .window = turn % 3 == 1 ? skipped / 2 : 0,
                            .soft_cap = turn % 4 == 2 ? 5.F : 0,
                            .alibi = {turn % 4 == 3 || turn == 0 ? slopes : nullptr, turn == 0},
                            .out = {}};
      SCOPED_TRACE(::testing::Message() << "case " << turn++);
      bool decodes = true;
      expect_invariant(kBF16, 3 * head_size, [&](Range rows, const Rows& out) {
        decodes = !decodes;
        const int each = decodes ? 1 : rows.size();
        std::vector<Segment> segments;
        for (int row = 0; row < rows.size(); row += each) {
          segments.push_back({row, each, skipped + rows.begin + row + each});
        }
        const auto count = static_cast<int>(segments.size());
        Attention op = whole;
        op.queries = whole.queries.slice_rows(rows);
        op.batch = {upload(segments), count, decodes ? count : 0, block_table};
        op.out = out.values;
        return op;
      });
    }
  }
}

}  // namespace
}  // namespace weft::test
