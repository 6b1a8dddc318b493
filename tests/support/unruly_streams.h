// CPU streams that bring out races.
#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <random>
#include <thread>

#include "weft/engine/backend/cpu/cpu_device.h"

namespace weft::test {

// Streams dawdle at random, and a different share of them in each run is slow throughout, which is
// what turns a missing wait into a wrong result even without a sanitizer.
inline CpuOptions unruly_streams(unsigned seed) {
  auto streams = std::make_shared<std::atomic<unsigned>>();
  return {.threads = 2, .before_task = [=](StreamRole) {
            // Relaxed, or this counter would order the streams in ThreadSanitizer's eyes.
            thread_local std::mt19937 random(seed * 100 +
                                             streams->fetch_add(1, std::memory_order_relaxed));
            thread_local const bool slow = random() % 3 == 0;
            if (slow || random() % 8 == 0) {
              std::this_thread::sleep_for(std::chrono::microseconds(random() % 400));
            }
          }};
}

}  // namespace weft::test
