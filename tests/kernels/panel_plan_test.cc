#include <gtest/gtest.h>

#include <random>

#include "weft/kernels/cuda/gemm/panel/plan.h"

namespace weft::cuda::panel {
namespace {

constexpr DeviceLimits kH100{132, 227 << 10, kHopper};
constexpr DeviceLimits kA100{108, 163 << 10, kAmpere};
constexpr DeviceLimits kA10{72, 99 << 10, kAmpere};
constexpr DeviceLimits kRtx5090{170, 99 << 10, kAda};

PackedGemm packed(int m, int n, int k, Coding coding = Coding::kUint4, int group = 128) {
  return {.w = {coding, DType::kBF16, n, k, k, group},
          .out = Matrix::dense(nullptr, DType::kBF16, m, n)};
}

void expect_to_fit(const auto& op, const DeviceLimits& gpu) {
  const Problem problem = problem_of(op);
  const Plan plan = plan_for(op, gpu);
  const Tile& tile = plan.tile;
  SCOPED_TRACE(::testing::Message() << problem.rows << " x " << problem.cols << " x "
                                    << problem.units << " units on " << gpu.sm_count << " SMs");
  EXPECT_LE(plan.shared_bytes(problem), gpu.shared_bytes_per_block);
  EXPECT_GE(plan.stages, 2);
  EXPECT_LE(plan.stages, plan.hopper ? kMaxStages : kMaxAmpereStages);
  EXPECT_TRUE(plan.hopper ? gpu.is_hopper() : !tile.wgmma);
  EXPECT_GE(plan.splits, 1);
  EXPECT_LE(plan.splits, kMaxSplits);
  EXPECT_TRUE(plan.hopper || !plan.clustered);
  if (plan.clustered || plan.splits == 1) return;
  EXPECT_LE(
      4 * plan.splits * round_up(problem.rows, tile.rows) * round_up(problem.cols, tile.cols()),
      kSplitSumsBytes);
}

TEST(PanelPlan, FitsEveryGpuForAnyShapeAndFormat) {
  std::mt19937 engine(5);
  const auto up_to = [&](int bits) {
    return static_cast<int>(engine() % (2U << engine() % bits)) + 1;
  };
  std::uint16_t zeros = 0;
  for (int round = 0; round < 300; ++round) {
    const int m = up_to(13);
    const int n = up_to(16);
    const int k = up_to(15) - 1;
    for (const DeviceLimits& gpu : {kH100, kA100, kA10, kRtx5090}) {
      expect_to_fit(packed(m, n, k, Coding::kTable4, 0), gpu);
      for (const Coding coding : {Coding::kUint4, Coding::kUint8, Coding::kFp8}) {
        for (const int group : {0, 16, 32, 128}) {
          PackedGemm op = packed(m, n, k, coding, group);
          op.w.zeros = coding == Coding::kFp8 ? nullptr : &zeros;
          expect_to_fit(op, gpu);
        }
      }
      for (const DType dtype : {DType::kI8, DType::kF8}) {
        expect_to_fit(Gemm{.x = {Matrix::dense(nullptr, dtype, m, k)},
                           .out = Matrix::dense(nullptr, DType::kBF16, m, n)},
                      gpu);
      }
    }
  }
}

TEST(PanelPlan, ReadsTheWeightsOnceForUpTo128Rows) {
  for (int rows = 1; rows <= 128; ++rows) {
    const int tile_rows = plan_for(packed(rows, 4096, 4096), kH100).tile.rows;
    EXPECT_GE(tile_rows, rows);
    EXPECT_LT(tile_rows, std::max(2 * rows, 9));
  }
}

TEST(PanelPlan, SplitsKOnlyWhereThereAreTooFewColumns) {
  EXPECT_EQ(plan_for(packed(32, 28672, 4096), kH100).splits, 1);
  EXPECT_GE(plan_for(packed(32, 4096, 14336), kH100).splits, 4);
  EXPECT_EQ(plan_for(packed(32, 4096, 128), kH100).splits, 1);
}

TEST(PanelPlan, KeepsTheRingNoLongerThanABlocksSteps) {
  EXPECT_EQ(plan_for(packed(1, 4096, 4096), kH100).stages, 4);
  EXPECT_GT(plan_for(packed(1, 4096, 14336), kH100).stages, 4);
}

TEST(PanelPlan, LeavesLargeClustersForTheScratchWhenTheyWouldFillTheGpu) {
  EXPECT_TRUE(plan_for(packed(64, 6144, 4096), kH100).clustered);
  EXPECT_FALSE(plan_for(packed(64, 4096, 4096), kH100).clustered);
}

TEST(PanelPlan, TakesWideTilesOnlyIfTheyFillTheGpu) {
  EXPECT_EQ(plan_for(packed(1, 4096, 4096), kH100).tile.cols(), 32);
  EXPECT_EQ(plan_for(packed(1, 28672, 4096), kH100).tile.cols(), 128);
  EXPECT_EQ(plan_for(packed(128, 4096, 4096), kH100).tile.cols(), 128);
  EXPECT_EQ(plan_for(packed(4096, 4096, 4096), kH100).tile.cols(), 256);
}

}  // namespace
}  // namespace weft::cuda::panel
