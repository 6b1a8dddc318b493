// Tells a step that is stuck from one that is long.
#pragma once

#include <atomic>
#include <cstdint>

namespace weft {

// On the CPU, a step gets on for as long as the process computes or reads its weights: a thread
// that waits for another rank sleeps. A GPU spins, so there only the end of a step counts.
class StallWatch {
 public:
  // Any thread may call these two.
  void begin_step(bool on_cpu);
  void end_step() { ++ended_; }

  // Call it once in each period. Returns for how many in a row a step has been stuck.
  int look();

 private:
  std::atomic<bool> on_cpu_ = false;
  std::atomic<std::uint64_t> begun_ = 0;
  std::atomic<std::uint64_t> ended_ = 0;

  std::uint64_t ended_before_ = 0;
  std::int64_t cpu_microseconds_ = 0;
  std::int64_t disk_reads_ = 0;
  int stuck_periods_ = 0;
};

}  // namespace weft
