// Which device each rank of this machine gets, and the program that runs it there.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "weft/server/launcher/process.h"

namespace weft {

enum class DeviceChoice : std::uint8_t { kAuto, kCpu, kCuda };

struct PlacementOptions {
  DeviceChoice device = DeviceChoice::kAuto;
  std::optional<int> ranks{};           // Of each replica. Empty shares out `gpus`, or is 1.
  std::vector<int> gpus{};              // By replica and rank. Empty is 0, 1, ...
  std::optional<int> threads{};         // For each CPU rank. Empty shares out the cores.
  std::optional<int> max_capability{};  // The compute capability that GPUs may use, times ten.
  int replicas = 1;
};

struct Placement {
  int ranks = 1;            // Of all replicas.
  std::vector<int> gpus{};  // By replica and rank; empty on the CPU.
  int threads = 1;
  std::optional<int> max_capability{};

  bool on_cuda() const { return !gpus.empty(); }
};

struct Machine {
  int cores = 1;
  int gpus = 0;
  std::string driver{};  // For people: its version, or why there are no GPUs and what to do.
};

// Looks for GPUs only if `device` could use them.
Machine inspect_machine(DeviceChoice device);

// Throws std::runtime_error if the machine lacks what the options ask for.
Placement place_ranks(const PlacementOptions& options, const Machine& machine);

// The program that a command without a server turns into on a GPU, given its arguments.
Program cuda_offline_program(std::vector<std::string> arguments);

// The hidden command `rank` for one of the placement's, which joins its parent unless more
// arguments are added. A GPU's `uuid`, if known, takes the place of its index. `weft` itself does
// not link CUDA, so a GPU has another program.
Program rank_program(const Placement& placement, int index, const std::string& uuid = "");

}  // namespace weft
