// Shows a download: a bar that is redrawn on a terminal, and a line now and then in a log.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>

#include "weft/engine/hub/settings.h"

namespace weft::hub {

// Such as "269.1 MB".
std::string format_size(double bytes);

class Progress {
 public:
  // `done` bytes are there from an earlier run.
  Progress(std::string name, uint64_t done, uint64_t total, const Settings& settings);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  void update(uint64_t done);

 private:
  using Clock = std::chrono::steady_clock;

  void show(uint64_t done);

  std::string name_;
  uint64_t initial_;
  uint64_t total_;
  const Settings& settings_;
  Clock::time_point started_ = Clock::now();
  Clock::time_point shown_ = started_;
};

}  // namespace weft::hub
