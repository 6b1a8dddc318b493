#include "weft/kernels/cuda/row_layout.h"

#include <gtest/gtest.h>

#include "weft/tests/support/errors.h"

namespace weft::cuda {
namespace {

constexpr DeviceLimits kH100{.sm_count = 132};
constexpr DeviceLimits kA100{.sm_count = 108, .capability = kAmpere};
const Checker kChecker("Op");

void expect_fits(const RowLayout& layout, int width) {
  ASSERT_GE(layout.blocks * layout.threads * layout.packets * cuda::kPacketSize, width);
  ASSERT_TRUE(layout.blocks >= 1 && layout.blocks <= kMaxRowBlocks) << width;
  ASSERT_TRUE(layout.threads >= kWarpSize && layout.threads <= kMaxBlockThreads) << width;
  ASSERT_EQ(layout.threads % kWarpSize, 0) << width;
}

TEST(RowLayout, EveryWidthFitsALaunchableCluster) {
  for (int width = 0; width <= 131072; width += kPacketSize) {
    expect_fits(norm_layout(kChecker, width, kH100), width);
    expect_fits(activate_layout(kChecker, 1, 2 * width, kH100), 2 * width);
    expect_fits(activate_layout(kChecker, 4096, 2 * width, kH100), 2 * width);
  }
}

TEST(RowLayout, WithoutClustersOneBlockHoldsARow) {
  for (int width = 0; width <= 16384; width += kPacketSize) {
    for (const auto& [layout, held] :
         {std::pair(norm_layout(kChecker, width, kA100), width),
          {activate_layout(kChecker, 1, 2 * width, kA100), 2 * width},
          {activate_layout(kChecker, 4096, 2 * width, kA100), 2 * width}}) {
      expect_fits(layout, held);
      ASSERT_EQ(layout.blocks, 1) << held;
    }
  }
  EXPECT_THAT(test::error_of([] { norm_layout(kChecker, 16392, kA100); }),
              test::HasSubstr("at most 16384 columns"));
}

TEST(RowLayout, OnlyFewRowsAreSpreadOverSeveralSms) {
  EXPECT_GT(activate_layout(kChecker, 1, 14336, kH100).blocks, 1);
  EXPECT_EQ(activate_layout(kChecker, 4096, 14336, kH100).blocks, 1);
}

TEST(RowLayout, RefusesARowThatNoClusterHolds) {
  EXPECT_THAT(test::error_of([] { activate_layout(kChecker, 1, 262152, kH100); }),
              test::HasSubstr("at most 262144 columns"));
}

TEST(RowLayout, SamplingGrowsFromOneBlockToAWholeCluster) {
  EXPECT_EQ(sample_blocks(1), 1);
  EXPECT_EQ(sample_blocks(128256), kMaxRowBlocks);
}

}  // namespace
}  // namespace weft::cuda
