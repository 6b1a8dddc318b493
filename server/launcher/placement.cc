#include "weft/server/launcher/placement.h"

#include <fmt/format.h>
#include <sched.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <numeric>
#include <set>
#include <stdexcept>
#include <thread>

namespace weft {
namespace {

// After a reinstall, the file that has taken its place.
std::filesystem::path this_program() {
  constexpr std::string_view kReplaced = " (deleted)";
  std::string path = std::filesystem::read_symlink("/proc/self/exe");
  if (path.ends_with(kReplaced)) path.resize(path.size() - kReplaced.size());
  return path;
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
        fmt::format("cannot use CUDA: {}\n  try --device cpu{}", machine.driver,
                    options.gpus.empty() ? "" : ", and --tp in place of --gpus"));
  }
  if (!options.gpus.empty()) {
    const int highest = std::ranges::max(options.gpus);
    if (highest < machine.gpus) return options.gpus;
    throw std::runtime_error(fmt::format("--gpus names GPU {}, but the last one here is GPU {}",
                                         highest, machine.gpus - 1));
  }
  if (ranks > machine.gpus) {
    throw std::runtime_error(fmt::format(
        "{} ranks need as many GPUs, but this machine has {}\n"
        "  try {}, --device cpu, or --gpus {} to share one card",
        ranks, machine.gpus,
        options.replicas > 1 ? "a lower --tp or --dp" : fmt::format("--tp {}", machine.gpus),
        fmt::join(std::vector(ranks, 0), ",")));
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
    machine.driver =
        fmt::format("{} is missing; it is built with -DWEFT_CUDA=ON", cuda_worker_path().string());
    return machine;
  }
  try {
    const std::string output = output_of({cuda_worker_path(), {"count"}});
    machine.gpus = std::stoi(output);
    machine.driver = output.substr(output.find(' ') + 1);
  } catch (const std::exception& error) {
    machine.driver = error.what();
    spdlog::warn("cannot look for GPUs: {}", machine.driver);
  }
  return machine;
}

Placement place_ranks(const PlacementOptions& options, const Machine& machine) {
  const int ranks = options.gpus.empty() ? options.ranks.value_or(1) * options.replicas
                                         : static_cast<int>(options.gpus.size());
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

Program cuda_offline_program(std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(), "offline");
  return {cuda_worker_path(), std::move(arguments)};
}

Program rank_program(const Placement& placement, int index, const std::string& uuid) {
  if (!placement.on_cuda()) {
    return {this_program(), {"rank", fmt::format("--threads={}", placement.threads)}};
  }
  const std::vector<int>& gpus = placement.gpus;
  Program program{cuda_worker_path(),
                  {"rank", fmt::format("--gpus={}", gpus[index]),
                   fmt::format("--ranks-on-device={}", std::ranges::count(gpus, gpus[index]))}};
  if (!uuid.empty()) program.arguments.push_back("--uuid=" + uuid);
  if (const std::optional<int> most = placement.max_capability) {
    program.arguments.push_back(
        fmt::format("--max-compute-capability={}.{}", *most / 10, *most % 10));
  }
  // NCCL refuses two ranks on one GPU unless it takes them for different hosts.
  if (std::set(gpus.begin(), gpus.end()).size() < gpus.size()) {
    program.environment.push_back(fmt::format("NCCL_HOSTID=weft-rank-{}", index));
  }
  return program;
}

}  // namespace weft
