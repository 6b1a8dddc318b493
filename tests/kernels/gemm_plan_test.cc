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

Gemm by(GemmEngine engine, Gemm op) {
  op.engine = engine;
  return op;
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

TEST(GemmPlan, GivesManyRowsToTheChosenEngine) {
  const struct {
    DType operands;
    GemmKernel automatic;
    GemmKernel blas;
  } picks[] = {{kBF16, kBlas, kBlas}, {kI8, kTiled, kBlasThenScale}, {kF8, kTiled, kBlas}};
  for (const auto& [operands, automatic, blas] : picks) {
    const Gemm many = shaped(512, 4096, 4096, operands);
    EXPECT_EQ(pick_kernel(many), automatic);
    EXPECT_EQ(pick_kernel(by(GemmEngine::kOwn, many)), kTiled);
    EXPECT_EQ(pick_kernel(by(GemmEngine::kBlas, many)), blas);
    for (const GemmEngine engine : {GemmEngine::kOwn, GemmEngine::kBlas}) {
      EXPECT_EQ(pick_kernel(by(engine, shaped(8, 4096, 4096, operands))), kStreaming);
    }
  }
}

TEST(GemmPlan, StreamsWhatTheChosenEngineCannotDo) {
  EXPECT_EQ(pick_kernel(by(GemmEngine::kOwn, shaped(512, 4096, 64, kBF16, kF32))), kStreaming);
  EXPECT_EQ(pick_kernel(by(GemmEngine::kBlas, shaped(512, 4097, 64))), kStreaming);
  EXPECT_EQ(pick_kernel(by(GemmEngine::kBlas, shaped(32, 1 << 24, 64))), kStreaming);
}

TEST(GemmPlan, NeverPicksHoppersKernelsBeforeHopper) {
  for (const GemmEngine engine : {GemmEngine::kAuto, GemmEngine::kOwn, GemmEngine::kBlas}) {
    const auto pick = [&](int rows, DType operands) {
      return pick_kernel(by(engine, shaped(rows, 4096, 4096, operands)), false);
    };
    EXPECT_EQ(pick(512, kBF16), kBlas);
    EXPECT_EQ(pick(512, kI8), engine == GemmEngine::kBlas ? kBlasThenScale : kPanels);
    EXPECT_EQ(pick(1, kI8), kStreaming);
    EXPECT_EQ(pick(512, kF8), kPanels);
    EXPECT_EQ(pick(1, kF8), kPanels);
  }
}

TEST(GemmPlan, GivesZeroPointsOnlyToKernelsThatSubtractThem) {
  std::int32_t zeros[1] = {};
  for (const int rows : {1, 128, 129, 4096}) {
    Gemm op = by(GemmEngine::kBlas, shaped(rows, 256, 4096));
    op.x.zeros = zeros;
    EXPECT_EQ(pick_kernel(op), rows > 128 ? kTiled : kPanels);
    EXPECT_EQ(pick_kernel(op, false), kPanels);
    EXPECT_EQ(pick_tiling(op, kSmCount).tile, kLargeTile);
  }
}

TEST(GemmPlan, AppliesUnalignedFp8ScalesInAPassOfItsOwn) {
  alignas(16) float scales[513] = {};
  Gemm op = by(GemmEngine::kBlas, shaped(512, 4096, 4096, kF8));
  op.x.scales = scales + 1;
  EXPECT_EQ(pick_kernel(op), kBlasThenScale);
}

TEST(GemmPlan, APassOfSumsFitsTheScratch) {
  for (const int cols : {8, 4096, 28672, 128256, 1 << 20}) {
    const std::int64_t bytes = std::int64_t{rows_per_pass(shaped(8192, cols, 64))} * cols * 4;
    EXPECT_LE(bytes, kSumsBytes);
    EXPECT_GT(bytes, kSumsBytes / 2);
  }
}

TEST(GemmPlan, HasOnlyLargeTilesFor16Bits) {
  Gemm op = shaped(32, 128, 64, kBF16);
  EXPECT_EQ(pick_tiling(op, kSmCount).tile, kLargeTile);
  op.sm_budget = 1;
  EXPECT_EQ(pick_tiling(op, kSmCount).sm_count, kLargeTile.cluster_size);
}

TEST(GemmPlan, TakesLargeTilesOnlyWhenThereIsWorkForThem) {
  EXPECT_EQ(pick_tiling(shaped(128, 28672, 4096), kSmCount).tile, kSmallTile);
  EXPECT_EQ(pick_tiling(shaped(256, 4096, 4096), kSmCount).tile, kSmallTile);
  EXPECT_EQ(pick_tiling(shaped(512, 4096, 4096), kSmCount).tile, kLargeTile);
}

TEST(GemmPlan, ReadsLargeWeightsOnceForAllTheRowsThatTheCacheHolds) {
  const auto order_for = [](int m, int n, int k) {
    const Tiling tiling = pick_tiling(shaped(m, n, k), kSmCount);
    return std::pair(tiling.rows_first, tiling.swizzle);
  };
  EXPECT_EQ(order_for(2304, 14336, 8192), std::pair(true, 1));
  EXPECT_EQ(order_for(8192, 14336, 8192), std::pair(false, 8));
  EXPECT_EQ(order_for(4096, 4096, 4096), std::pair(false, 1));
}

TEST(GemmPlan, SwizzlesOnlyWhereThatAddsNoPadding) {
  for (int rows = 512; rows <= 16384; rows += 128) {
    for (const int cols : {14336, 18944, 3 * 128}) {
      const int swizzle = pick_tiling(shaped(rows, cols, 8192), kSmCount).swizzle;
      EXPECT_EQ(ceil_div(rows, 256) % swizzle + cols / 128 % swizzle, 0) << rows << " x " << cols;
    }
  }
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
