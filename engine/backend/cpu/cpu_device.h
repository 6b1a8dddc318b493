// The CPU backend: a stream is a thread with a queue, and collectives go through shared memory.
#pragma once

#include <functional>
#include <memory>

#include "weft/engine/backend/device.h"

namespace weft {

struct CpuOptions {
  int threads = 1;  // Per compute stream.
  // Runs on a stream's thread before each piece of its work. Tests delay streams with it.
  std::function<void(StreamRole)> before_task{};
};

std::unique_ptr<Device> make_cpu_device(CpuOptions options);

}  // namespace weft
