#include <gtest/gtest.h>

#include "weft/kernels/cuda/attention/plan.h"

namespace weft::cuda::attention {
namespace {

constexpr int kSms = 132;
constexpr HeadMap kHeads{.query_heads = 32, .kv_heads = 8, .head_size = 128, .group = 4};

TEST(AttentionPlanTest, OneLongSequenceFillsOneWaveOfBlocks) {
  const DecodePlan plan = plan_decode(1, kHeads, kSms);
  const int blocks = ContextSplits({0, 32000}, plan).count() * kHeads.kv_heads;
  EXPECT_LE(blocks, kSms);
  EXPECT_GT(blocks + kHeads.kv_heads, kSms);
}

TEST(AttentionPlanTest, ShortContextsAndLargeBatchesAreNotSplit) {
  EXPECT_EQ(ContextSplits({0, 200}, plan_decode(1, kHeads, kSms)).count(), 1);
  EXPECT_EQ(plan_decode(256, kHeads, kSms).splits, 1);
}

TEST(AttentionPlanTest, ALongSequenceIsSplitInAModerateBatch) {
  EXPECT_GT(ContextSplits({0, 32000}, plan_decode(32, kHeads, kSms)).count(), 1);
}

TEST(AttentionPlanTest, ShortContextsAreSplitOnlyForIdleSms) {
  EXPECT_EQ(ContextSplits({0, 900}, plan_decode(8, kHeads, kSms)).count(), 2);
  EXPECT_EQ(ContextSplits({0, 900}, plan_decode(9, kHeads, kSms)).count(), 1);
}

TEST(AttentionPlanTest, LargeBatchesTakeSmallerBlocks) {
  EXPECT_LT(plan_decode(2048, kHeads, kSms).warps, plan_decode(32, kHeads, kSms).warps);
}

TEST(AttentionPlanTest, SplitsCoverEveryKeyOnce) {
  const DecodePlan plan = plan_decode(1, kHeads, kSms);
  for (const Range keys : {Range{0, 1}, Range{0, 4097}, Range{905, 5001}, Range{0, 1 << 20}}) {
    const ContextSplits splits(keys, plan);
    ASSERT_LE(splits.count(), plan.splits);
    int next = keys.begin / kDecodeStepKeys;
    for (int split = 0; split < splits.count(); ++split) {
      EXPECT_EQ(splits.steps_of(split).begin, next);
      next = splits.steps_of(split).end;
    }
    EXPECT_EQ(next, ceil_div(keys.end, kDecodeStepKeys));
  }
}

TEST(AttentionPlanTest, EveryPrefillSegmentGetsEnoughTiles) {
  for (int earlier = 0; earlier < 100; ++earlier) {
    for (int rows = 0; rows < 100; ++rows) {
      const int tiles = prefill_tiles_before(2, earlier + rows, kHeads) -
                        prefill_tiles_before(1, earlier, kHeads);
      ASSERT_GE(tiles * kPrefillQueries, rows * kHeads.group);
    }
  }
}

}  // namespace
}  // namespace weft::cuda::attention
