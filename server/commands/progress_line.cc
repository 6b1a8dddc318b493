#include "weft/server/commands/progress_line.h"

#include <fmt/core.h>
#include <unistd.h>

#include <iostream>
#include <string>

namespace weft {

using namespace std::chrono_literals;

ProgressLine::ProgressLine() : on_terminal_(isatty(STDERR_FILENO) != 0) {}

ProgressLine::~ProgressLine() {
  if (line_is_open_) std::cerr << '\n';
}

void ProgressLine::show(std::string_view phase, double share) {
  const Clock::time_point now = Clock::now();
  if (share == 0) started_ = now;
  const bool due = on_terminal_ ? share == 1 || now - shown_ >= 100ms : now - shown_ >= 20s;
  if (share > 0 && !due) return;
  shown_ = now;

  std::string line(phase);
  if (share > 0) {
    const double seconds = std::chrono::duration<double>(now - started_).count();
    line += share == 1 ? fmt::format(": done in {:.1f} s", seconds)
                       : fmt::format(": {}%, {:.0f} s left", static_cast<int>(100 * share),
                                     seconds * (1 - share) / share);
  }
  line_is_open_ = on_terminal_ && share < 1;
  std::cerr << (on_terminal_ ? "\r" + line + "\033[K" : line) + (line_is_open_ ? "" : "\n");
}

}  // namespace weft
