// The time that a job's masks may take. A step waits for all of them, and an ambiguous grammar can
// make each slower than the last.
#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <mutex>
#include <string>

#include "weft/engine/grammar/translate.h"

namespace weft::grammar {

// Any thread may call, for a choice that has joined.
class TimeAccount {
 public:
  using Time = std::chrono::nanoseconds;

  void join() { ++choices_; }
  void leave() { --choices_; }

  // For so many tokens of one choice. Throws GrammarError once the credit is gone.
  void charge(Time spent, std::size_t tokens, const std::string& field) {
    const int choices = choices_;
    const Time per_step = kPerJob + kPerChoice * choices;
    const Time earned = per_step / choices * static_cast<std::int64_t>(tokens);
    const std::lock_guard lock(mutex_);
    credit_ = std::min<Time>(credit_ + earned - spent, kMostCredit);
    if (credit_.count() > 0) return;
    throw GrammarError(
        field, fmt::format("{} takes too long to follow: the masks for {} took more than {:.3g} ms "
                           "a step; {}use fewer optional properties, or branches that start alike",
                           field, choices > 1 ? fmt::format("{} choices", choices) : "one choice",
                           std::chrono::duration<double, std::milli>(per_step).count(),
                           choices > 1 ? "lower n, or " : ""));
  }

 private:
  // A mask usually takes 60 to 100 microseconds.
  static constexpr std::chrono::milliseconds kPerJob{5};
  static constexpr std::chrono::microseconds kPerChoice{250};
  static constexpr std::chrono::seconds kMostCredit{1};

  std::atomic<int> choices_ = 0;  // Those that have a matcher.
  std::mutex mutex_;
  Time credit_ = kMostCredit;
};

}  // namespace weft::grammar
