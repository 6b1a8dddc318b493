#include "weft/server/worker/stall_watch.h"

#include <sys/resource.h>

#include <utility>

namespace weft {
namespace {

// Of a period: many times what the pulses take.
constexpr std::int64_t kBusyMicroseconds = 5'000;

std::int64_t microseconds_of(const timeval& time) {
  return time.tv_sec * 1'000'000 + time.tv_usec;
}

}  // namespace

void StallWatch::begin_step(bool on_cpu) {
  on_cpu_ = on_cpu;
  ++begun_;
}

int StallWatch::look() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  const std::int64_t cpu = microseconds_of(usage.ru_utime) + microseconds_of(usage.ru_stime);
  const bool computed = cpu - std::exchange(cpu_microseconds_, cpu) > kBusyMicroseconds;
  const bool read = std::exchange(disk_reads_, usage.ru_majflt) != usage.ru_majflt;
  const std::uint64_t ended = ended_;
  const bool got_on =
      std::exchange(ended_before_, ended) != ended || (on_cpu_ && (computed || read));
  stuck_periods_ = got_on || begun_ == ended ? 0 : stuck_periods_ + 1;
  return stuck_periods_;
}

}  // namespace weft
