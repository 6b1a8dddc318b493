#include "weft/server/launcher/placement.h"

#include <fmt/format.h>
#include <sched.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <numeric>
#include <set>
#include <sstream>
#include <stdexcept>
#include <thread>

namespace weft {
namespace {

std::filesystem::path this_program() {
  return std::filesystem::read_symlink("/proc/self/exe");
}

std::filesystem::path cuda_worker_path() {
  return this_program().replace_filename("weft-worker-cuda");
}

int available_cores() {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) == 0) return CPU_COUNT(&cores);
  return static_cast<int>(std::thread::hardware_concurrency());
}

std::vector<int> pick_gpus(const PlacementOptions& options, int ranks, const Machine& machine) {
  if (machine.gpus == 0) {
    throw std::runtime_error(
        fmt::format("cannot use CUDA: {}\n  try --device cpu", machine.why_no_gpus));
  }
  if (!options.gpus.empty()) {
    const int highest = std::ranges::max(options.gpus);
    if (highest < machine.gpus) return options.gpus;
    throw std::runtime_error(fmt::format("--gpus names GPU {}, but the last one here is GPU {}",
                                         highest, machine.gpus - 1));
  }
  if (ranks > machine.gpus) {
    throw std::runtime_error(
        fmt::format("{} ranks need as many GPUs, but this machine has {}\n"
                    "  try --tp {}, --device cpu, or --gpus {} to share one card",
                    ranks, machine.gpus, machine.gpus, fmt::join(std::vector(ranks, 0), ",")));
  }
  std::vector<int> gpus(ranks);
  std::iota(gpus.begin(), gpus.end(), 0);
  return gpus;
}

}  // namespace

Machine inspect_machine(DeviceChoice device) {
  Machine machine{.cores = available_cores()};
  if (device == DeviceChoice::kCpu) return machine;
  if (!std::filesystem::exists(cuda_worker_path())) {
    machine.why_no_gpus =
        fmt::format("{} is missing; it is built with -DWEFT_CUDA=ON", cuda_worker_path().string());
    return machine;
  }
  try {
    const std::string output = output_of({cuda_worker_path(), {"count"}});
    std::size_t end = 0;
    machine.gpus = std::stoi(output, &end);
    machine.gpu_bytes.resize(machine.gpus);
    std::istringstream sizes(output.substr(end));
    for (std::size_t& bytes : machine.gpu_bytes) sizes >> bytes;
    machine.why_no_gpus = "there is no NVIDIA driver or no visible GPU";
  } catch (const std::exception& error) {
    machine.why_no_gpus = error.what();
    spdlog::warn("cannot look for GPUs: {}", machine.why_no_gpus);
  }
  return machine;
}

Placement place_ranks(const PlacementOptions& options, const Machine& machine) {
  const int ranks = options.ranks.value_or(std::max<int>(options.gpus.size(), 1));
  const bool on_cuda = options.device == DeviceChoice::kAuto
                           ? machine.gpus > 0 || !options.gpus.empty()
                           : options.device == DeviceChoice::kCuda;
  if (on_cuda) {
    return {.ranks = ranks,
            .gpus = pick_gpus(options, ranks, machine),
            .max_capability = options.max_capability};
  }
  return {.ranks = ranks, .threads = options.threads.value_or(std::max(machine.cores / ranks, 1))};
}

// With a vocabulary of 128,000, a slot takes a megabyte that the KV cache could have had. Only a
// large cache fills many slots.
int default_slots(const Placement& placement, const Machine& machine, double weight_bytes) {
  constexpr double kMuchRoom = 40e9;
  const auto has_much_room = [&](int gpu) {
    const auto share = machine.gpu_bytes[gpu] / std::ranges::count(placement.gpus, gpu);
    return static_cast<double>(share) - weight_bytes / placement.ranks >= kMuchRoom;
  };
  return placement.on_cuda() && std::ranges::all_of(placement.gpus, has_much_room) ? 1024 : 256;
}

Program cuda_offline_program(std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(), "offline");
  return {cuda_worker_path(), std::move(arguments)};
}

Program worker_program(const Placement& placement, int rank, const std::string& address) {
  Program program{this_program(), {"worker", "--join", address, "--rank", std::to_string(rank)}};
  if (!placement.on_cuda()) {
    program.arguments.insert(program.arguments.end(),
                             {"--device", "cpu", "--threads", std::to_string(placement.threads)});
    return program;
  }
  program.arguments.insert(program.arguments.end(),
                           {"--device", "cuda", "--gpus", std::to_string(placement.gpus[rank])});
  if (const std::optional<int> most = placement.max_capability) {
    program.arguments.push_back(
        fmt::format("--max-compute-capability={}.{}", *most / 10, *most % 10));
  }
  program.environment = {"NCCL_SOCKET_IFNAME=lo"};
  // NCCL refuses two ranks on one GPU unless it takes them for different hosts.
  if (std::set(placement.gpus.begin(), placement.gpus.end()).size() < placement.gpus.size()) {
    program.environment.push_back(fmt::format("NCCL_HOSTID=weft-rank-{}", rank));
  }
  return program;
}

Program cuda_worker_program(const Placement& placement, std::optional<int> rank,
                            const std::string& address) {
  Program program{cuda_worker_path(),
                  {"join", address, std::to_string(placement.gpus.front()),
                   std::to_string(placement.max_capability.value_or(0))}};
  if (rank) program.arguments.push_back(std::to_string(*rank));
  return program;
}

}  // namespace weft
