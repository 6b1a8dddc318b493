// One rank as a process: dials the front-end, loads what it is told to, and runs its steps.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "weft/engine/backend/device.h"

namespace weft {

struct WorkerOptions {
  std::string address;        // The front-end's, as gRPC writes it: unix:PATH.
  std::optional<int> rank{};  // Empty takes any.
  std::string device;         // For people: "cpu", or "cuda:" and the GPU's index.
  // Runs on the thread that will use the device.
  std::function<std::unique_ptr<Device>()> open_device;
};

// Ends the process as soon as the stream to the front-end closes. It does not unwind, because the
// rank may be stuck in a collective that a lost rank will never join.
[[noreturn]] void run_worker(const WorkerOptions& options);

}  // namespace weft
