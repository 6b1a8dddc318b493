// What `weft bench overlap` found, and its three forms of output.
#pragma once

#include <iosfwd>
#include <optional>
#include <string>
#include <vector>

#include "weft/engine/overlap/trial.h"

namespace weft {

struct OverlapRow {
  int tokens = 0;
  Tactic tactic{};
  bool chosen = false;  // By the tuner.
  double seconds = 0;
  double baseline_seconds = 0;  // Uncut, with an all-reduce.
  double uncut_seconds = 0;     // With this row's seam.
  double compute_seconds = 0;   // Likewise, without its collectives.
  // The rest is for the baseline and the chosen row.
  std::vector<Activity> timeline{};
  std::vector<Activity> timeline_alone{};  // If cut: the same without its collectives.
  std::optional<double> pace{};  // The stages' speed beside collectives, over that without.
};

struct OverlapReport {
  std::string model;
  std::string device{};
  std::string format{};
  int ranks = 0;
  bool decode = false;
  bool modelled = false;
  std::string link;
  std::vector<OverlapRow> rows{};
};

void print_text(const OverlapReport& report, std::ostream& out);
void print_json(const OverlapReport& report, std::ostream& out);
// In the Trace Event format, which Perfetto opens: one process for each timeline.
void print_trace(const OverlapReport& report, std::ostream& out);

}  // namespace weft
