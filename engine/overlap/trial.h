// A timed run of the driver on made-up prompts, for the tuner and for benchmarks.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "weft/engine/overlap/tactic.h"

namespace weft {

struct Trial {
  int tokens = 1;
  Tactic tactic{};
  int stages = 0;  // The first so many; 0 is all.
  int repeats = 1;
  bool collectives = true;  // Without them the results are wrong, and the time is that of the rest.
  bool trace = false;       // Adds one more run, with a timeline.
  bool graph = false;       // Replays a graph of decoding rows, in place of launching a prefill.

  bool operator==(const Trial&) const = default;
};

// How often to repeat a run of `run_seconds` so that the trial takes about `seconds`.
inline int repeats_for(double seconds, double run_seconds) {
  return static_cast<int>(std::clamp(seconds / run_seconds, 1.0, 50.0));
}

// A stretch of one stream's work.
struct Activity {
  enum class Kind : std::uint8_t { kBody, kTail, kSeam };

  Kind kind = Kind::kBody;
  int stage = 0;
  int cut = 0;
  int stream = 0;  // A compute stream's index, or kCollectiveStream.
  double begin_seconds = 0;
  double end_seconds = 0;

  static constexpr int kCollectiveStream = -1;
};

struct TrialResult {
  double seconds = 0;  // Of one run.
  std::vector<Activity> timeline{};
};

}  // namespace weft
