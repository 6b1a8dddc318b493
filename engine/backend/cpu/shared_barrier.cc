#include "weft/engine/backend/cpu/shared_barrier.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>
#include <ctime>
#include <thread>

namespace weft::cpu {
namespace {

// Evenly loaded ranks arrive closer together than a sleep and a wake-up take.
constexpr int kYieldsBeforeSleep = 100;

void futex(void* word, int operation, std::uint32_t value, const timespec* timeout = nullptr) {
  syscall(SYS_futex, word, operation, value, timeout, nullptr, 0);
}

}  // namespace

bool SharedBarrier::arrive_and_wait(std::uint32_t arrivals, Clock::time_point deadline) {
  if (++arrivals_ == arrivals) futex(&arrivals_, FUTEX_WAKE, INT_MAX);
  for (int tries = 0;; ++tries) {
    const std::uint32_t seen = arrivals_;
    if (static_cast<std::int32_t>(seen - arrivals) >= 0) return true;
    const std::chrono::nanoseconds left = deadline - Clock::now();
    if (left.count() <= 0) return false;
    const timespec timeout{left.count() / std::nano::den, left.count() % std::nano::den};
    tries < kYieldsBeforeSleep ? std::this_thread::yield()
                               : futex(&arrivals_, FUTEX_WAIT, seen, &timeout);
  }
}

}  // namespace weft::cpu
