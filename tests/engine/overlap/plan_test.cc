#include "weft/engine/overlap/plan.h"

#include "weft/tests/support/errors.h"

namespace weft::test {
namespace {

using testing::ElementsAre;

TEST(Plan, CutsCoverTheRowsAndNoneIsEmpty) {
  for (int rows = 1; rows < 1200; ++rows) {
    for (int chunks = 2; chunks <= kMaxChunks; ++chunks) {
      for (const double ratio : {0.0, 0.001, 0.3, 0.999}) {
        const Plan plan = plan_step(rows, {Schedule::kSplit, chunks, ratio}, false);
        int end = 0;
        for (const Range cut : plan.cuts) end = cut.begin == end && cut.size() > 0 ? cut.end : -1;
        ASSERT_EQ(end, rows) << chunks << " chunks, ratio " << ratio;
        ASSERT_EQ(std::ssize(plan.cuts), std::min(rows, chunks));
      }
    }
  }
}

TEST(Plan, LongStepsAreCutBetweenTiles) {
  EXPECT_THAT(plan_step(1000, {Schedule::kInterleave}, false).cuts,
              ElementsAre(Range{0, 512}, Range{512, 1000}));
  EXPECT_THAT(plan_step(4096, {Schedule::kInterleave, 4}, false).cuts,
              ElementsAre(Range{0, 1024}, Range{1024, 2048}, Range{2048, 3072}, Range{3072, 4096}));
  EXPECT_THAT(plan_step(4096, {Schedule::kSplit, 2, 0.3}, false).cuts,
              ElementsAre(Range{0, 1280}, Range{1280, 4096}));
}

TEST(Plan, AutoInterleavesOnlyLongStepsOverAGpuLink) {
  EXPECT_EQ(plan_step(4096, {}, true).schedule, Schedule::kInterleave);
  EXPECT_EQ(plan_step(256, {}, true).schedule, Schedule::kOff);
  EXPECT_EQ(plan_step(256, {.min_tokens = 256}, true).schedule, Schedule::kInterleave);
  EXPECT_EQ(plan_step(4096, {}, false).schedule, Schedule::kOff);
}

TEST(Plan, ANamedScheduleHoldsDownToMinTokens) {
  EXPECT_EQ(plan_step(2, {Schedule::kSplit}, false).schedule, Schedule::kSplit);
  EXPECT_EQ(plan_step(63, {.schedule = Schedule::kSplit, .min_tokens = 64}, false).schedule,
            Schedule::kOff);
  EXPECT_EQ(plan_step(4096, {Schedule::kOff}, true).cuts.size(), 1U);
}

TEST(Plan, BadOptionsAreRefusedByTheirFlag) {
  const auto refusal = [](const OverlapOptions& options) {
    return error_of([&] { check(options); });
  };
  EXPECT_THAT(refusal({.chunks = 9}), HasSubstr("--overlap-chunks"));
  EXPECT_THAT(refusal({.split_ratio = 1}), HasSubstr("--overlap-split-ratio"));
  EXPECT_THAT(refusal({.compute_streams = 0}), HasSubstr("--compute-streams"));
  EXPECT_THAT(refusal({.comm_sms = 200}), HasSubstr("--comm-sms"));
}

}  // namespace
}  // namespace weft::test
