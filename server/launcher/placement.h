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
  std::optional<int> ranks{};           // Empty is one for each of `gpus`, or 1.
  std::vector<int> gpus{};              // By rank. Empty is 0, 1, ...
  std::optional<int> threads{};         // For each CPU rank. Empty shares out the cores.
  std::optional<int> max_capability{};  // The compute capability that GPUs may use, times ten.
};

struct Placement {
  int ranks = 1;
  std::vector<int> gpus{};  // By rank; empty on the CPU.
  int threads = 1;
  std::optional<int> max_capability{};

  bool on_cuda() const { return !gpus.empty(); }
};

struct Machine {
  int cores = 1;
  int gpus = 0;
  std::vector<std::size_t> gpu_bytes{};  // The memory of each.
  std::string why_no_gpus{};
};

// Looks for GPUs only if `device` could use them.
Machine inspect_machine(DeviceChoice device);

// Throws std::runtime_error if the machine lacks what the options ask for.
Placement place_ranks(const PlacementOptions& options, const Machine& machine);

// The default of --max-num-seqs, for a model whose weights take about so many bytes.
int default_slots(const Placement& placement, const Machine& machine, double weight_bytes);

// The program that a command without a server turns into on a GPU, given its arguments.
Program cuda_offline_program(std::vector<std::string> arguments);

// `weft worker` for one rank of the placement.
Program worker_program(const Placement& placement, int rank, const std::string& address);

// The program that `weft worker` turns into on the placement's one GPU, since `weft` itself does
// not link CUDA.
Program cuda_worker_program(const Placement& placement, std::optional<int> rank,
                            const std::string& address);

}  // namespace weft
