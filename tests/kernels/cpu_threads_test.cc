// The number of threads decides how the CPU cuts an operator into tasks, and must change no bit.
#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <vector>

#include "weft/kernels/cpu/ops.h"

namespace weft::cpu {
namespace {

class CpuThreads : public ::testing::Test {
 protected:
  Matrix random_matrix(DType dtype, int rows, int cols) {
    std::vector<float> values(static_cast<std::size_t>(rows) * cols);
    std::normal_distribution<float> normal(0, dtype == DType::kI8 ? 40 : 1);
    std::ranges::generate(values, [&] { return normal(random_); });
    void* data = memory_.emplace_back(values.size() * size_of(dtype)).data();
    from_floats(values, dtype, data);
    return Matrix::dense(data, dtype, rows, cols);
  }

  Rows random_rows(DType dtype, int rows, int cols) {
    void* scales = is_float(dtype) ? nullptr : random_matrix(DType::kF32, 1, rows).data;
    return {random_matrix(dtype, rows, cols), static_cast<float*>(scales)};
  }

  static void expect_the_same_bits_on_any_threads(const auto& op) {
    const auto result_on = [&](int threads) {
      ThreadPool pool(threads);
      std::fill_n(op.out.row(0), op.out.bytes(), static_cast<std::byte>(threads));
      run(op, pool);
      return std::vector(op.out.row(0), op.out.row(op.out.rows));
    };
    check(op);
    const std::vector<std::byte> expected = result_on(1);
    for (const int threads : {2, 3, 7}) {
      EXPECT_TRUE(result_on(threads) == expected) << op.out.rows << " rows on " << threads;
    }
  }

 private:
  std::mt19937 random_{1};
  std::vector<std::vector<std::byte>> memory_;
};

TEST_F(CpuThreads, ChangeNoBitOfAGemm) {
  for (const DType dtype : {DType::kI8, DType::kF8, DType::kBF16}) {
    const Rows w = random_rows(dtype, 1003, 203);
    for (const int rows : {1, 5, 103}) {
      expect_the_same_bits_on_any_threads(Gemm{.x = random_rows(dtype, rows, 203),
                                               .w = w,
                                               .bias = random_matrix(DType::kF32, 1, 1003),
                                               .out = random_matrix(DType::kF32, rows, 1003)});
    }
  }
}

TEST_F(CpuThreads, ChangeNoBitOfAttention) {
  constexpr HeadMap kHeads{.query_heads = 10, .kv_heads = 2, .head_size = 64, .group = 5};
  const std::vector<std::int32_t> blocks{3, 0, 7, 1, 9, 4, 8, 2, 6, 5};
  const auto cache = [&] { return random_matrix(DType::kF32, 10 * 2 * kKvBlockTokens, 64).data; };
  for (const int rows : {1, 70}) {
    const Segment segment{.rows = rows, .context = 301};
    expect_the_same_bits_on_any_threads(
        Attention{.queries = random_matrix(DType::kF32, rows, 640),
                  .heads = kHeads,
                  .cache = {.keys = cache(), .values = cache(), .dtype = DType::kF32, .blocks = 10},
                  .batch = {.segments = &segment, .count = 1, .block_table = blocks.data()},
                  .scale = 0.125F,
                  .out = random_matrix(DType::kF32, rows, 640)});
  }
}

}  // namespace
}  // namespace weft::cpu
