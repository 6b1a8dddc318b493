#include "weft/engine/overlap/plan.h"

#include "weft/tests/support/errors.h"

namespace weft::test {
namespace {

using testing::ElementsAre;

TEST(Plan, CutsCoverTheRowsAndNoneIsEmpty) {
  for (int rows = 1; rows < 1200; ++rows) {
    for (int chunks = 2; chunks <= kMaxChunks; ++chunks) {
      for (const double ratio : {0.0, 0.001, 0.3, 0.999}) {
        for (const int ranks : {1, 3, 8}) {
          const Plan plan =
              plan_step(rows, {Schedule::kSplit, chunks, Reduce::kScatter}, ranks, ratio);
          int end = 0;
          for (const Range cut : plan.cuts) {
            end = cut.begin == end && cut.begin % ranks == 0 && cut.end > cut.begin ? cut.end : -1;
          }
          ASSERT_EQ(end, rows) << chunks << " chunks, " << ranks << " ranks, ratio " << ratio;
          ASSERT_EQ(std::ssize(plan.cuts), std::min(ceil_div(rows, ranks), chunks));
          ASSERT_EQ(std::ssize(plan.cuts), plan.tactic.chunks);
        }
      }
    }
  }
}

TEST(Plan, LongStepsAreCutBetweenTiles) {
  EXPECT_THAT(plan_step(1000, {Schedule::kInterleave, 2}, 3, 0).cuts,
              ElementsAre(Range{0, 512}, Range{512, 1000}));
  EXPECT_THAT(plan_step(4096, {Schedule::kInterleave, 4}, 3, 0).cuts,
              ElementsAre(Range{0, 1024}, Range{1024, 2048}, Range{2048, 3072}, Range{3072, 4096}));
  EXPECT_THAT(plan_step(4096, {Schedule::kSplit, 2}, 3, 0.3).cuts,
              ElementsAre(Range{0, 1280}, Range{1280, 4096}));
}

TEST(Plan, AStepTooSmallToCutKeepsItsSeam) {
  const Tactic tactic{Schedule::kSplit, 2, Reduce::kScatter, true};
  EXPECT_EQ(plan_step(4, tactic, 4, 0).tactic, (Tactic{.reduce = Reduce::kScatter}));
  EXPECT_EQ(plan_step(5, tactic, 4, 0).tactic, tactic);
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
