// The GPU's wall clock, which keeps running while another process has the card.
#pragma once

#include <cstdint>

namespace weft::cuda {

__device__ inline std::uint64_t nanoseconds() {
  std::uint64_t now = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

// Beats at a fixed period from its construction on. With a period of 0 nobody waits.
class Metronome {
 public:
  __device__ explicit Metronome(int period_ns)
      : period_ns_(period_ns), beat_(period_ns > 0 ? nanoseconds() : 0) {}

  // Gives up, and returns false, once interrupted() is true.
  template <typename Interrupted>
  __device__ bool await_beat(Interrupted interrupted) {
    if (period_ns_ == 0) return true;
    beat_ += period_ns_;
    // The clock may be set back, so a beat that is too far off counts as past.
    while (beat_ - nanoseconds() - 1 < period_ns_) {
      if (interrupted()) return false;
      __nanosleep(kNapNs);
    }
    return true;
  }

  __device__ void await_beat() {
    await_beat([] { return false; });
  }

 private:
  static constexpr unsigned kNapNs = 32;

  unsigned period_ns_;
  std::uint64_t beat_;
};

}  // namespace weft::cuda
