#include <gtest/gtest.h>

#include "weft/kernels/cuda/gemm/plan.h"

namespace weft::cuda {
namespace {

using enum DType;
using enum GemmKernel;

constexpr int kSmCount = 132;

Gemm shaped(int m, int n, int k, DType operands = kI8, DType out = kBF16) {
  return {.x = {Matrix::dense(nullptr, operands, m, k)},
          .w = {Matrix::dense(nullptr, operands, n, k)},
          .out = Matrix::dense(nullptr, out, m, n)};
}

TEST(GemmPlan, StreamsFewRowsAndHandsManyToTheLibraries) {
  EXPECT_EQ(pick_kernel(shaped(1, 4096, 4096)), kStreaming);
  EXPECT_EQ(pick_kernel(shaped(1, 4096, 4096, kBF16, kF32)), kStreaming);
  EXPECT_EQ(pick_kernel(shaped(512, 4096, 4096)), kTiled);
  EXPECT_EQ(pick_kernel(shaped(512, 4096, 4096, kBF16, kF32)), kBlas);
}

TEST(GemmPlan, StreamsWhatTheLibrariesCannotDo) {
  EXPECT_EQ(pick_kernel(shaped(512, 4096, 0)), kStreaming);
  EXPECT_EQ(pick_kernel(shaped(512, 4096, 0, kBF16)), kStreaming);
  EXPECT_EQ(pick_kernel(shaped(512, 4096, 4096, kI8, kF32)), kStreaming);
  EXPECT_EQ(pick_kernel(shaped(512, 4097, 4096)), kStreaming);
}

TEST(GemmPlan, LeavesABiasToTheLibraryOnlyForAlignedRows) {
  alignas(16) std::uint16_t bias[56] = {};
  for (const int cols : {51, 56}) {
    Gemm op = shaped(512, cols, 64, kBF16);
    EXPECT_EQ(pick_kernel(op), kBlas);
    op.bias = Matrix::dense(bias, kBF16, 1, cols);
    EXPECT_EQ(pick_kernel(op), cols == 56 ? kBlas : kStreaming);
  }
}

TEST(GemmPlan, TakesLargeTilesOnlyWhenThereIsWorkForThem) {
  EXPECT_EQ(pick_tiling(shaped(128, 28672, 4096), kSmCount).tile, kSmallTile);
  EXPECT_EQ(pick_tiling(shaped(256, 4096, 4096), kSmCount).tile, kSmallTile);
  EXPECT_EQ(pick_tiling(shaped(512, 4096, 4096), kSmCount).tile, kLargeTile);
}

TEST(GemmPlan, SwizzlesOnlyWhereThatAddsNoPadding) {
  EXPECT_EQ(pick_tiling(shaped(4096, 28672, 4096), kSmCount).swizzle, 2);
  EXPECT_EQ(pick_tiling(shaped(768, 28672, 4096), kSmCount).swizzle, 1);
}

TEST(GemmPlan, FitsWholeClustersIntoAnyBudget) {
  Gemm op = shaped(4096, 4096, 4096);
  EXPECT_EQ(pick_tiling(op, kSmCount).sm_count, kSmCount);
  for (op.sm_budget = 1; op.sm_budget < 2 * kSmCount; ++op.sm_budget) {
    const Tiling tiling = pick_tiling(op, kSmCount);
    EXPECT_GT(tiling.sm_count, 0);
    EXPECT_LE(tiling.sm_count, std::min(op.sm_budget, kSmCount));
    EXPECT_EQ(tiling.sm_count % tiling.tile.cluster_size, 0);
  }
}

}  // namespace
}  // namespace weft::cuda
