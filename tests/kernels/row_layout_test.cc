#include "weft/kernels/cuda/row_layout.h"

#include <gtest/gtest.h>

#include "weft/tests/support/errors.h"

namespace weft::cuda {
namespace {

constexpr int kSms = 132;
const Checker kChecker("Op");

void expect_fits(const RowLayout& layout, int width) {
  ASSERT_GE(layout.blocks * layout.threads * layout.packets * cuda::kPacketSize, width);
  ASSERT_TRUE(layout.blocks >= 1 && layout.blocks <= kMaxRowBlocks) << width;
  ASSERT_TRUE(layout.threads >= kWarpSize && layout.threads <= kMaxBlockThreads) << width;
  ASSERT_EQ(layout.threads % kWarpSize, 0) << width;
}

TEST(RowLayout, EveryWidthFitsALaunchableCluster) {
  for (int width = 0; width <= 131072; width += kPacketSize) {
    expect_fits(norm_layout(kChecker, width), width);
    expect_fits(activate_layout(kChecker, 1, 2 * width, kSms), 2 * width);
    expect_fits(activate_layout(kChecker, 4096, 2 * width, kSms), 2 * width);
  }
}

TEST(RowLayout, OnlyFewRowsAreSpreadOverSeveralSms) {
  EXPECT_GT(activate_layout(kChecker, 1, 14336, kSms).blocks, 1);
  EXPECT_EQ(activate_layout(kChecker, 4096, 14336, kSms).blocks, 1);
}

TEST(RowLayout, RefusesARowThatNoClusterHolds) {
  EXPECT_THAT(test::error_of([] { activate_layout(kChecker, 1, 262152, kSms); }),
              test::HasSubstr("at most 262144 columns"));
}

TEST(RowLayout, SamplingGrowsFromOneBlockToAWholeCluster) {
  EXPECT_EQ(sample_blocks(1), 1);
  EXPECT_EQ(sample_blocks(128256), kMaxRowBlocks);
}

}  // namespace
}  // namespace weft::cuda
