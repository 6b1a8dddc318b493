// How often, and how soon, a replica is started again.
#pragma once

#include <algorithm>
#include <chrono>
#include <cmath>
#include <optional>

namespace weft {

struct RestartOptions {
  int max_restarts = 8;
  double max_delay_s = 30;
};

class RestartBudget {
 public:
  using Seconds = std::chrono::duration<double>;

  // A group that has been up for so long starts the count afresh.
  static constexpr Seconds kHealthyService{60};

  explicit RestartBudget(const RestartOptions& options) : options_(options) {}

  // For a group that was up for so long. Returns the pause before the next, or nothing if the
  // restarts have run out. The first is at once, since most faults do not repeat.
  std::optional<Seconds> spend(Seconds service) {
    constexpr Seconds kFirstPause{0.5};
    if (service >= kHealthyService) used_ = 0;
    if (used_ >= options_.max_restarts) return std::nullopt;
    if (++used_ == 1) return Seconds(0);
    return std::min(kFirstPause * std::exp2(used_ - 2), Seconds(options_.max_delay_s));
  }

  void refund(int restarts) { used_ = std::max(used_ - restarts, 0); }
  int used() const { return used_; }

 private:
  RestartOptions options_;
  int used_ = 0;
};

}  // namespace weft
