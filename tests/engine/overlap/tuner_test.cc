#include "weft/engine/overlap/tuner.h"

#include <gmock/gmock.h>

#include <set>

namespace weft::test {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::Field;
using testing::Pair;

constexpr Tactic kInterleaved{Schedule::kInterleave, 2, Reduce::kScatter, true};
constexpr Tactic kSplit{Schedule::kSplit, 4, Reduce::kNccl, false};

TEST(Tuner, EachSizeGetsWhatIsFastestOnItsSlowestRank) {
  const auto time = [](const Trial& trial) -> std::vector<double> {
    if (trial.tactic == kSplit) return {0.1, trial.tokens >= 2048 ? 0.5 : 2};
    if (trial.tactic == kInterleaved) return {trial.tokens >= 512 ? 0.8 : 1.1, 0.7};
    return {1, 1};
  };
  EXPECT_THAT(tune({.max_tokens = 3000, .hardware = {2, true}, .time = time}),
              ElementsAre(Pair(1, Tactic{}), Pair(512, kInterleaved), Pair(2048, kSplit)));
}

TEST(Tuner, AGainWithinTheNoiseKeepsTheBaselineAndEndsTheSearch) {
  std::set<int> tried;
  const auto time = [&](const Trial& trial) {
    tried.insert(trial.tokens);
    return std::vector{trial.tactic == Tactic{} ? 1 : 0.98};
  };
  EXPECT_THAT(tune({.max_tokens = 4096, .time = time}), ElementsAre(Pair(1, Tactic{})));
  EXPECT_THAT(tried, ElementsAre(2048, 4096));
}

TEST(Tuner, NeitherALuckyRunNorAStallOfTheBaselineWins) {
  int split_runs = 0;
  int baseline_runs = 0;
  const auto time = [&](const Trial& trial) {
    if (trial.tactic == kSplit) return std::vector{++split_runs == 1 ? 0.1 : 1.2};
    return std::vector{trial.tactic == Tactic{} && ++baseline_runs == 1 ? 9.0 : 1.0};
  };
  EXPECT_THAT(tune({.max_tokens = 64, .time = time}), ElementsAre(Pair(1, Tactic{})));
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
  EXPECT_THAT(tune({.max_tokens = 64, .time_limit = std::chrono::seconds(-1), .time = time}),
              ElementsAre(Pair(1, Tactic{})));
}

TEST(Tuner, WhatTheUserNamesIsNeverReplaced) {
  EXPECT_THAT(
      candidates({.schedule = Schedule::kSplit, .chunks = 3}, 6, {2}),
      ElementsAre(Tactic{Schedule::kSplit, 3}, Tactic{Schedule::kSplit, 3, Reduce::kScatter}));
  EXPECT_THAT(candidates({.reduce = Reduce::kScatter}, 4096, {2, true}),
              Each(Field(&Tactic::reduce, Reduce::kScatter)));
  const OverlapOptions named{.schedule = Schedule::kSplit, .min_tokens = 100};
  const auto tactics = ElementsAre(Pair(1, Tactic{}), Pair(100, Tactic{Schedule::kSplit, 2}));
  EXPECT_THAT(untuned_tactics(named, {2}), tactics);
  const auto time = [](const Trial& trial) { return std::vector{1.0 * trial.tactic.chunks}; };
  EXPECT_THAT(tune({.options = named, .max_tokens = 512, .time = time}), tactics);
}

}  // namespace
}  // namespace weft::test
