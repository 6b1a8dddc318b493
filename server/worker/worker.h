// One rank as a process: joins the front-end, loads what it is told to, and runs its steps.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string>

#include "weft/engine/backend/device.h"
#include "weft/server/worker/dial.h"

namespace weft {

struct RankDevice {
  std::unique_ptr<Device> device;
  std::string label;  // For people: "cpu", or "cuda:" and the GPU's index.
};

struct WorkerOptions {
  DialOptions frontend{};
  std::filesystem::path model_folder{};  // Empty is where the front-end has it.
  int ranks_on_device = 1;
  std::string lineage{};  // As in wire::Hello.
  // Runs on the thread that will use the device.
  std::function<RankDevice()> open_device{};
};

// Ends the process as soon as the stream to the front-end closes. It does not unwind, because the
// rank may be stuck in a collective that a lost rank will never join. The status is kRefusedStatus
// if the front-end turns it away, or kUnreadyStatus if that is for a device or files that fail it.
[[noreturn]] void run_worker(const WorkerOptions& options);

}  // namespace weft
