// Shows long work on standard error: one line that is redrawn on a terminal, and elsewhere a line
// for each phase and then a few a minute.
#pragma once

#include <chrono>
#include <string_view>

namespace weft {

class ProgressLine {
 public:
  ProgressLine();
  // Leaves the cursor on a line of its own.
  ~ProgressLine();

  // A share of 0 starts a phase.
  void show(std::string_view phase, double share);

 private:
  using Clock = std::chrono::steady_clock;

  bool on_terminal_;
  bool line_is_open_ = false;
  Clock::time_point started_;
  Clock::time_point shown_;
};

}  // namespace weft
