// A barrier in shared memory. std::barrier and atomic waits work within one process only.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>

namespace weft::cpu {

// Starts as zeros.
class alignas(64) SharedBarrier {
 public:
  using Clock = std::chrono::steady_clock;

  // `arrivals` counts those of all ranks since the start, this round's included. Returns false if
  // the deadline comes first.
  bool arrive_and_wait(std::uint32_t arrivals,
                       Clock::time_point deadline = Clock::time_point::max());

 private:
  std::atomic<std::uint32_t> arrivals_;
};

}  // namespace weft::cpu
