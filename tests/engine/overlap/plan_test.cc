#include "weft/engine/overlap/plan.h"

#include <array>
#include <cmath>
#include <numeric>
#include <random>

#include "weft/tests/support/errors.h"

namespace weft::test {
namespace {

using testing::ElementsAre;

constexpr Tactic kTwoChunks{Schedule::kInterleave, 2};

TEST(Plan, CutsCoverTheRowsAndNoneIsEmpty) {
  std::mt19937 random(1);
  for (int round = 0; round < 20'000; ++round) {
    const auto below = [&](int bound) { return static_cast<int>(random() % bound); };
    const int rows = 1 + below(round % 10 == 0 ? 9000 : 1200);
    const int ranks = 1 + below(8);
    // A few rows that outweigh all the rest, as decoding rows with long contexts do.
    std::vector<float> costs(below(2) == 0 ? rows : 0, 1);
    for (int heavy = below(3); heavy > 0 && !costs.empty(); --heavy) costs[below(rows)] = 1e5;
    const Tactic tactic{.schedule = Schedule::kInterleave,
                        .chunks = 2 + below(kMaxChunks - 1),
                        .reduce = Reduce::kScatter,
                        .first_share = std::array{0.0, 0.0, 0.001, 0.3, 0.999}[below(5)]};
    const Plan plan = plan_cuts({rows, ranks, costs}, tactic);
    int end = 0;
    for (const Range cut : plan.cuts) {
      end = cut.begin == end && cut.begin % ranks == 0 && cut.end > cut.begin ? cut.end : -1;
    }
    ASSERT_EQ(end, rows) << "round " << round;
    ASSERT_EQ(std::ssize(plan.cuts), std::min(ceil_div(rows, ranks), tactic.chunks));
    ASSERT_EQ(std::ssize(plan.cuts), plan.tactic.chunks);
  }
}

TEST(Plan, LongStepsAreCutBetweenTiles) {
  EXPECT_THAT(plan_cuts({1000, 3}, kTwoChunks).cuts, ElementsAre(Range{0, 512}, Range{512, 1000}));
  EXPECT_THAT(plan_cuts({4096, 3}, {Schedule::kInterleave, 4}).cuts,
              ElementsAre(Range{0, 1024}, Range{1024, 2048}, Range{2048, 3072}, Range{3072, 4096}));
  EXPECT_THAT(
      plan_cuts({4096, 3}, {.schedule = Schedule::kSplit, .chunks = 2, .first_share = 0.3}).cuts,
      ElementsAre(Range{0, 1280}, Range{1280, 4096}));
}

TEST(Plan, ASmallImbalanceLeavesTheRowsEqual) {
  std::vector<float> costs(4096, 1);
  std::fill(costs.begin() + 2048, costs.end(), 1.2F);
  EXPECT_EQ(plan_cuts({.rows = 4096, .row_costs = costs}, kTwoChunks).cuts[0].end, 2048);
}

TEST(Plan, InterleavedChunksGetEqualCosts) {
  // With costs that grow as the position, half of the total lies before rows / sqrt(2).
  std::vector<float> growing(8192);
  std::iota(growing.begin(), growing.end(), 1.0F);
  EXPECT_EQ(plan_cuts({.rows = 8192, .row_costs = growing}, kTwoChunks).cuts[0].end, 45 * 128);
  EXPECT_EQ(plan_cuts({.rows = 8192, .row_costs = growing}, {Schedule::kSplit, 2}).cuts[0].end,
            4096);

  // 128 decoding rows that cost 5 each, and then a prefill: 640 + 128 against 768.
  std::vector<float> mixed(1024, 1);
  std::fill_n(mixed.begin(), 128, 5.0F);
  EXPECT_EQ(plan_cuts({.rows = 1024, .row_costs = mixed}, kTwoChunks).cuts[0].end, 256);
}

TEST(Plan, AStepTooSmallToCutKeepsItsSeamAndGemm) {
  const Tactic tactic{Schedule::kSplit, 2, Reduce::kScatter, GemmEngine::kOwn, 116};
  const Tactic uncut{.reduce = Reduce::kScatter, .gemm = GemmEngine::kOwn};
  EXPECT_EQ(plan_cuts({0, 4}, tactic).tactic, uncut);
  EXPECT_EQ(plan_cuts({4, 4}, tactic).tactic, uncut);
  EXPECT_EQ(plan_cuts({5, 4}, tactic).tactic, tactic);
}

TEST(Plan, BadOptionsAndTacticsAreRefusedByName) {
  const auto refusal = [](const OverlapOptions& options) {
    return error_of([&] { check(options); });
  };
  EXPECT_THAT(refusal({.chunks = 9}), HasSubstr("--overlap-chunks"));
  EXPECT_THAT(refusal({.split_ratio = 1}), HasSubstr("--overlap-split-ratio"));
  EXPECT_THAT(refusal({.compute_streams = 0}), HasSubstr("--compute-streams"));
  EXPECT_THAT(refusal({.comm_sms = 200}), HasSubstr("--comm-sms"));
  EXPECT_THAT(error_of([] { plan_cuts({9}, {.chunks = 0}); }), HasSubstr("chunks is 0"));
  EXPECT_THAT(error_of([] { plan_cuts({9}, {.first_share = NAN}); }), HasSubstr("first_share"));
}

}  // namespace
}  // namespace weft::test
