#include "weft/engine/overlap/tuner.h"

#include <gmock/gmock.h>

#include <set>

namespace weft::test {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::Field;
using testing::Pair;

constexpr Hardware kTwoGpus{.ranks = 2, .sm_count = 132, .peer_tokens = 100};
constexpr Tactic kInterleaved{Schedule::kInterleave, 2, Reduce::kScatter, GemmEngine::kAuto, 116};
constexpr Tactic kSplit{Schedule::kSplit, 4, Reduce::kNccl, GemmEngine::kAuto, 132};
constexpr Tactic kPeer{.reduce = Reduce::kPeer};

// For a `time` that gives one number.
Tactics tuned(int max_tokens, const std::function<double(const Trial&)>& time) {
  return tune({.max_tokens = max_tokens,
               .hardware = kTwoGpus,
               .time = [&](const Trial& trial) { return std::vector{time(trial)}; }})
      .tactics;
}

TEST(Tuner, EachSizeGetsWhatIsFastestOnItsSlowestRank) {
  const auto time = [](const Trial& trial) -> std::vector<double> {
    if (trial.tactic == kSplit) return {0.1, trial.tokens >= 2048 ? 0.5 : 2};
    if (trial.tactic == kInterleaved) return {trial.tokens >= 512 ? 0.8 : 1.1, 0.7};
    return {1, 1};
  };
  EXPECT_THAT(tune({.max_tokens = 3000, .hardware = kTwoGpus, .time = time}).tactics.eager,
              ElementsAre(Pair(1, Tactic{}), Pair(512, kInterleaved), Pair(2048, kSplit)));
}

TEST(Tuner, AGainWithinTheNoiseKeepsTheBaselineAndEndsTheSearchForCuts) {
  std::set<int> cut;
  const Tactics tactics = tuned(4096, [&](const Trial& trial) {
    if (trial.tactic.chunks > 1) cut.insert(trial.tokens);
    return trial.tactic == Tactic{} ? 1 : 0.98;
  });
  EXPECT_EQ(tactics, Tactics{});
  EXPECT_THAT(cut, ElementsAre(2048, 4096));
}

TEST(Tuner, ThePeerSeamIsTriedDownToOneTokenAndOnlyWhereItMayGain) {
  const Tactics tactics = tuned(4096, [](auto& trial) { return trial.tactic == kPeer ? 0.8 : 1; });
  EXPECT_THAT(tactics.eager, ElementsAre(Pair(1, kPeer), Pair(128, Tactic{})));
  EXPECT_THAT(candidates({}, 1, {.ranks = 2}),
              Each(Field(&Tactic::reduce, testing::Ne(Reduce::kPeer))));
}

TEST(Tuner, AWinnerThatLosesAnywhereInItsRangeGivesWay) {
  for (const int weak_size : {513, 768, 1023}) {
    const Tactics tactics = tuned(1024, [&](const Trial& trial) {
      if (trial.tokens >= 512 && trial.tactic == kSplit)
        return trial.tokens == weak_size ? 1.1 : 0.5;
      return trial.tokens >= 512 && trial.tactic == kInterleaved ? 0.9 : 1;
    });
    EXPECT_THAT(tactics.eager,
                ElementsAre(Pair(1, Tactic{}), Pair(512, kInterleaved), Pair(1024, kSplit)));
  }
}

TEST(Tuner, AnotherGemmIsTakenOnlyIfItIsClearlyFaster) {
  for (const double gain : {0.99, 0.9}) {
    const Tactics tactics = tuned(512, [&](const Trial& trial) {
      const bool split = trial.tactic.schedule == Schedule::kSplit && trial.tactic.gemm_sms == 132;
      return (split ? 0.8 : 1) * (trial.tactic.gemm == GemmEngine::kBlas ? gain : 1);
    });
    EXPECT_EQ(tactics.of(512, false).gemm, gain == 0.9 ? GemmEngine::kBlas : GemmEngine::kAuto);
  }
}

TEST(Tuner, StepsThatReplayAGraphAreTimedInOne) {
  const auto time = [](const Trial& trial) {
    return std::vector{trial.graph && trial.tactic == kPeer ? 0.8 : 1};
  };
  const Tactics tactics =
      tune({.max_tokens = 64, .max_graph_tokens = 8, .hardware = kTwoGpus, .time = time}).tactics;
  EXPECT_EQ(tactics.of(4, true), kPeer);
  EXPECT_EQ(tactics.of(4, false), Tactic{});
}

TEST(Tuner, NeitherALuckyRunNorAStallOfTheBaselineWins) {
  for (int stall = 1; stall <= 4; ++stall) {
    int split_runs = 0;
    int baseline_runs = 0;
    const Tactics tactics = tuned(64, [&](const Trial& trial) {
      if (trial.tactic == kSplit) return ++split_runs == 1 ? 0.1 : 1.2;
      return trial.tactic == Tactic{} && ++baseline_runs == stall ? 9.0 : 1.0;
    });
    EXPECT_EQ(tactics, Tactics{});
  }
}

TEST(Tuner, OneSlowRoundDoesNotCostTheFasterFinalistItsPlace) {
  int split_runs = 0;
  const Tactics tactics = tuned(512, [&](const Trial& trial) {
    if (trial.tactic == kSplit) return ++split_runs == 2 ? 0.9 : 0.78;
    return trial.tactic == kInterleaved ? 0.8 : 1.0;
  });
  EXPECT_EQ(tactics.of(512, false), kSplit);
}

TEST(Tuner, ASeamThatWouldLeaveAStepUncutCannotReplaceANamedSchedule) {
  EXPECT_THAT(candidates({.schedule = Schedule::kSplit}, 8, {8}),
              ElementsAre(Tactic{Schedule::kSplit, 2}));
}

TEST(Tuner, PastItsTimeLimitItTriesNothing) {
  const auto time = [](const Trial& /*trial*/) {
    ADD_FAILURE() << "a trial began";
    return std::vector{1.0};
  };
  const Tuning tuning = tune({.max_tokens = 64,
                              .hardware = kTwoGpus,
                              .time_limit = std::chrono::seconds(-1),
                              .time = time});
  EXPECT_EQ(tuning.tactics, Tactics{});
  EXPECT_FALSE(tuning.complete);
}

TEST(Tuner, WhatTheUserNamesIsNeverReplaced) {
  EXPECT_THAT(
      candidates({.schedule = Schedule::kSplit, .chunks = 3}, 6, {2}),
      ElementsAre(Tactic{Schedule::kSplit, 3}, Tactic{Schedule::kSplit, 3, Reduce::kScatter}));
  for (const Reduce reduce : {Reduce::kScatter, Reduce::kPeer}) {
    EXPECT_THAT(candidates({.reduce = reduce}, 4096, kTwoGpus),
                Each(Field(&Tactic::reduce, reduce)));
  }
  const OverlapOptions named{.schedule = Schedule::kSplit, .min_tokens = 100};
  const auto table = ElementsAre(Pair(1, Tactic{}), Pair(100, Tactic{Schedule::kSplit, 2}));
  EXPECT_THAT(untuned_tactics(named, {2}).eager, table);
  const auto time = [](const Trial& trial) { return std::vector{1.0 * trial.tactic.chunks}; };
  EXPECT_THAT(tune({.options = named, .max_tokens = 512, .time = time}).tactics.eager, table);
}

}  // namespace
}  // namespace weft::test
