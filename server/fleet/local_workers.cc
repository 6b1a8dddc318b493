#include "weft/server/fleet/local_workers.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

namespace weft {
namespace {

// A dying worker's stream closes before its exit status can be read.
constexpr std::chrono::seconds kExitGrace{2};
// Opening the driver can take many seconds on a machine with many idle GPUs.
constexpr std::chrono::seconds kHelloLimit{120};

}  // namespace

LocalWorkers::LocalWorkers(Placement placement, WorkerTerms terms, int replica, int replicas)
    : placement_(std::move(placement)),
      port_(std::move(terms), [this](const std::shared_ptr<WorkerLink>& link) {
        const std::lock_guard lock(mutex_);
        joined_[link->info().rank.pid] = link;
        changed_.notify_all();
        return std::string();
      }) {
  const int ranks = placement_.ranks / replicas;
  for (int rank = 0; rank < ranks; ++rank) devices_.push_back({replica * ranks + rank});
}

WorkerLinks LocalWorkers::gather(const std::stop_token& stopped) {
  has_started_ = false;
  in_use_ = usable_devices();
  for (const Device* device : in_use_) launch(*device);
  WorkerLinks links;
  for (int rank = 0; Device * device : in_use_) {
    const WorkerInfo& info = links.emplace_back(await_hello(rank, stopped))->info();
    if (!info.problem.empty()) throw GroupEnded::by_failure_of(rank, info.problem);
    device->uuid = info.rank.uuid;
    ++rank;
  }
  return links;
}

void LocalWorkers::note_start() {
  has_started_ = true;
  // One that is left out gets one try at the next restart.
  for (Device& device : devices_) device.failed_starts = kFailedStartsOfLostDevice - 1;
  for (Device* device : in_use_) device->failed_starts = 0;
}

std::string LocalWorkers::dismiss(const GroupEnded& end) {
  std::string cause = end.what();
  if (end.rank() && !has_started_) ++in_use_[*end.rank()]->failed_starts;
  if (end.kind() == GroupEnded::Kind::kLoss) {
    const std::optional<Exit> exit = processes_[*end.rank()].wait_for(kExitGrace);
    cause += ": its process " + (exit ? exit->text : "closed its connection");
  }
  // Workers hold nothing worth saving. They give back their devices side by side.
  for (const Process& process : processes_) process.kill();
  processes_.clear();
  const std::lock_guard lock(mutex_);
  joined_.clear();
  return cause;
}

std::vector<LocalWorkers::Device*> LocalWorkers::usable_devices() {
  const auto is_lost = [](const Device& device) {
    return device.failed_starts >= kFailedStartsOfLostDevice;
  };
  const bool all_are_lost = std::ranges::all_of(devices_, is_lost);
  std::vector<Device*> usable;
  for (Device& device : devices_) {
    if (all_are_lost || !is_lost(device)) usable.push_back(&device);
  }
  return usable;
}

void LocalWorkers::launch(const Device& device) {
  Program program = rank_program(placement_, device.index, device.uuid);
  program.environment.emplace_back("NCCL_SOCKET_IFNAME=lo");
  const auto wake = [this] {
    const std::lock_guard lock(mutex_);
    changed_.notify_all();
  };
  port_.adopt(processes_.emplace_back(program, ProcessOptions{.on_exit = wake}).take_socket());
}

std::shared_ptr<WorkerLink> LocalWorkers::await_hello(int rank, const std::stop_token& stopped) {
  const auto first_exited = [this] {
    return std::ranges::find_if(processes_, [](auto& one) { return one.wait_for({}).has_value(); });
  };
  const int pid = processes_[rank].pid();
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, stopped, kHelloLimit,
                    [&] { return joined_.contains(pid) || first_exited() != processes_.end(); });
  if (stopped.stop_requested()) throw GroupEnded::by_request();
  if (joined_.contains(pid)) return joined_.at(pid);
  if (const auto exited = first_exited(); exited != processes_.end()) {
    throw GroupEnded::by_loss_of(static_cast<int>(exited - processes_.begin()));
  }
  throw GroupEnded::by_failure_of(
      rank, fmt::format("it did not open its device within {} s", kHelloLimit.count()));
}

}  // namespace weft
