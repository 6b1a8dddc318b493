#include "weft/server/rpc/worker_group.h"

#include <fmt/core.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <limits>
#include <mutex>
#include <utility>

#include "weft/server/wire/convert.h"

namespace weft {
namespace {

std::atomic<std::uint64_t> last_epoch = 0;

// Of the ranks' PeerStates; empty if none has one.
std::string first_problem(const std::vector<wire::Report>& reports) {
  for (std::size_t rank = 0; rank < reports.size(); ++rank) {
    const std::string& problem = reports[rank].peer_state().problem();
    if (!problem.empty()) return fmt::format("rank {}: {}", rank, problem);
  }
  return {};
}

}  // namespace

// Sends commands, and holds each rank's report until it is awaited.
class WorkerGroup::Coordinator {
 public:
  explicit Coordinator(WorkerLinks links) : workers(std::move(links)), reports_(workers.size()) {
    for (int rank = 0; rank < size(); ++rank) {
      const auto on_end = [this, rank](const std::optional<std::string>& cause) {
        end(cause ? GroupEnded::by_failure_of(rank, *cause) : GroupEnded::by_loss_of(rank));
      };
      workers[rank]->listen({[this, rank](const auto& report) { handle(rank, report); }, on_end});
    }
  }

  int size() const { return static_cast<int>(workers.size()); }

  void send(int rank, wire::Command& command) {
    command.set_epoch(epoch);
    workers[rank]->send(command);
  }

  void broadcast(wire::Command& command) {
    for (int rank = 0; rank < size(); ++rank) send(rank, command);
  }

  wire::Report await(int rank, wire::Report::BodyCase expected) {
    std::unique_lock lock(mutex_);
    std::optional<wire::Report>& report = reports_[rank];
    changed_.wait(lock, [&] { return ended_ || report; });
    if (ended_) throw GroupEnded(*ended_);
    if (report->body_case() != expected) {
      throw GroupEnded::by_failure_of(rank, "it sent a report out of turn");
    }
    return *std::exchange(report, std::nullopt);
  }

  // The reports of all ranks on a command that uses their links. A broken link does not fail but
  // hangs, and so ends the group once `patience` has passed.
  std::vector<wire::Report> await_links(wire::Report::BodyCase expected, std::string_view task,
                                        std::chrono::milliseconds patience) {
    const auto first_late = [&] {
      return std::ranges::find_if(reports_, [](auto& report) { return !report; });
    };
    if (std::unique_lock lock(mutex_); !changed_.wait_for(
            lock, patience, [&] { return ended_ || first_late() == reports_.end(); })) {
      ended_ = GroupEnded::by_failure(fmt::format(
          "rank {} did not finish {} within {:g} s, so a link between the ranks is broken\n  try "
          "NCCL_P2P_DISABLE=1 with --reduce nccl, or turn off ACS and the IOMMU between the GPUs; "
          "between hosts, set NCCL_SOCKET_IFNAME; NCCL_DEBUG=INFO tells more",
          first_late() - reports_.begin(), task, std::chrono::duration<double>(patience).count()));
    }
    std::vector<wire::Report> reports;
    reports.reserve(size());
    for (int rank = 0; rank < size(); ++rank) reports.push_back(await(rank, expected));
    return reports;
  }

  std::vector<wire::Report> check_links(wire::Command& command, wire::Report::BodyCase expected,
                                        std::chrono::milliseconds patience) {
    broadcast(command);
    return await_links(expected, "its first all-reduce", patience);
  }

  void watch(std::chrono::milliseconds time) {
    std::unique_lock lock(mutex_);
    if (changed_.wait_for(lock, time, [&] { return ended_.has_value(); })) {
      throw GroupEnded(*ended_);
    }
  }

  void end(const GroupEnded& reason) {
    const std::lock_guard lock(mutex_);
    if (!ended_) ended_ = reason;
    changed_.notify_all();
  }

  void set_result_handler(ResultHandler handler) {
    const std::lock_guard lock(mutex_);
    on_result_ = std::move(handler);
  }

  const WorkerLinks workers;
  const std::uint64_t epoch = ++last_epoch;

 private:
  void handle(int rank, const wire::Report& report) try {
    if (report.has_failure()) throw std::runtime_error(report.failure().cause());
    if (report.epoch() != epoch) {
      throw std::runtime_error(
          fmt::format("its epoch is {}, but the group's is {}", report.epoch(), epoch));
    }
    const std::lock_guard lock(mutex_);
    // After a failure, a peer's result may come from sums that were given up.
    if (ended_) return;
    if (report.has_result() && on_result_) return on_result_(rank, from_wire(report.result()));
    reports_[rank] = report;
    changed_.notify_all();
  } catch (const std::exception& error) {
    end(GroupEnded::by_failure_of(rank, error.what()));
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<std::optional<wire::Report>> reports_;  // By rank.
  std::optional<GroupEnded> ended_;
  ResultHandler on_result_;
};

WorkerGroup::WorkerGroup(WorkerLinks workers, LinkPatience patience)
    : patience_(patience), coordinator_(std::make_unique<Coordinator>(std::move(workers))) {
  for (const auto& link : coordinator_->workers) workers_.push_back(link->info());
}

WorkerGroup::~WorkerGroup() {
  disconnect();
}

std::uint64_t WorkerGroup::epoch() const {
  return coordinator_->epoch;
}

LoadReport WorkerGroup::load(const ExecutorOptions& options, KvBudget budget,
                             std::optional<ModelledLink> modelled) {
  const bool limits_sms = modelled || options.overlap.schedule != Schedule::kOff;
  GroupOptions group{.size = coordinator_->size(),
                     .max_sms = limits_sms ? options.overlap.comm_sms : 0};
  PeerAccess access;
  const auto judge = [&] {
    if (access.problem.empty()) return;
    if (options.overlap.reduce == Reduce::kPeer) {
      throw GroupEnded::by_failure(
          fmt::format("--reduce peer cannot work on {}\n  try --reduce auto", access.problem));
    }
    spdlog::warn("the peer seam is off and NCCL takes its place, because of {}", access.problem);
  };
  const bool wants_peers = !modelled && options.overlap.wants_peers(group.size);
  if (wants_peers) access = probe_peers();
  judge();
  group.avoid_peer_access = access.broken;
  if (modelled) {
    group.size = modelled->ranks;
    group.modelled_link_bytes_per_second = modelled->bytes_per_second;
  }
  join(group);

  wire::Command command;
  for (int rank = 0; rank < coordinator_->size(); ++rank) {
    budget.ranks_on_device = workers_[rank].ranks_on_device;
    *command.mutable_load()->mutable_executor() = to_wire(options);
    *command.mutable_load()->mutable_kv_budget() = to_wire(budget);
    coordinator_->send(rank, command);
  }

  constexpr int kAny = std::numeric_limits<int>::max();
  LoadReport report{.kv = {kAny, kAny}, .hardware = {group.size, kAny}};
  std::vector<std::string> handles;
  for (int rank = 0; rank < coordinator_->size(); ++rank) {
    const wire::Loaded loaded = coordinator_->await(rank, wire::Report::kLoaded).loaded();
    report.dtype = loaded.dtype();
    const std::set<std::string> schemes(loaded.schemes().begin(), loaded.schemes().end());
    if (rank == 0) report.quantized.schemes = schemes;
    // Their seams would exchange rows of different formats.
    if (schemes != report.quantized.schemes) {
      throw GroupEnded::by_failure(
          fmt::format("of the GPUs of ranks 0 and {}, only one multiplies FP8\n"
                      "  try --max-compute-capability 8.0, or --gpus with cards of one kind",
                      rank));
    }
    report.quantized.fallbacks.insert(loaded.fallbacks().begin(), loaded.fallbacks().end());
    const KvCapacity fits = from_wire(loaded.kv_capacity());
    report.kv.blocks = std::min(report.kv.blocks, fits.blocks);
    report.kv.swap_blocks = std::min(report.kv.swap_blocks, fits.swap_blocks);
    report.hardware.sm_count = std::min(report.hardware.sm_count, workers_[rank].sm_count);
    handles.push_back(loaded.peer_handle());
  }
  if (report.kv.blocks == options.most_kv_blocks()) report.kv.swap_blocks = 0;

  if (wants_peers && access.problem.empty()) {
    access = connect_peers(handles);
    judge();
    report.hardware.peer_tokens = access.tokens;
  }
  return report;
}

void WorkerGroup::join(GroupOptions group) {
  const bool has_links = coordinator_->size() > 1;
  wire::Command command;
  if (has_links) {
    command.mutable_new_group();
    coordinator_->send(0, command);
    group.id = coordinator_->await(0, wire::Report::kGroupId).group_id().id();
  }
  for (group.rank = 0; group.rank < coordinator_->size(); ++group.rank) {
    *command.mutable_join_group() = to_wire(group);
    coordinator_->send(group.rank, command);
  }
  coordinator_->await_links(wire::Report::kVerified, "joining the others", patience_.joining);
  if (!has_links) return;
  command.mutable_verify_group();
  coordinator_->check_links(command, wire::Report::kVerified, patience_.communicator);
}

PeerAccess WorkerGroup::probe_peers() {
  wire::Command command;
  command.mutable_make_peers()->set_size(coordinator_->size());
  for (int rank = 0; rank < coordinator_->size(); ++rank) {
    command.mutable_make_peers()->set_rank(rank);
    coordinator_->send(rank, command);
  }
  std::vector<wire::Report> reports;
  std::vector<std::string> handles;
  for (int rank = 0; rank < coordinator_->size(); ++rank) {
    reports.push_back(coordinator_->await(rank, wire::Report::kPeerState));
    handles.push_back(reports.back().peer_state().handle());
  }
  const std::string problem = first_problem(reports);
  return problem.empty() ? connect_peers(handles) : PeerAccess{.problem = problem};
}

PeerAccess WorkerGroup::connect_peers(const std::vector<std::string>& handles) {
  wire::Command command;
  const auto ask = [&] {
    return coordinator_->check_links(command, wire::Report::kPeerState, patience_.communicator);
  };
  command.mutable_connect_peers()->mutable_handles()->Assign(handles.begin(), handles.end());
  if (const std::string problem = first_problem(ask()); !problem.empty()) {
    return {.problem = problem};
  }
  command.mutable_verify_peers()->set_patience_ms(static_cast<int>(patience_.peers.count()));
  const std::vector<wire::Report> reports = ask();
  if (const std::string problem = first_problem(reports); !problem.empty()) {
    return {.problem = problem, .broken = true};
  }
  const auto tokens = [](const wire::Report& report) { return report.peer_state().peer_tokens(); };
  return {.tokens = tokens(std::ranges::min(reports, {}, tokens))};
}

GroupTrialResult WorkerGroup::measure(const Trial& trial) {
  wire::Command command;
  *command.mutable_trial() = to_wire(trial);
  coordinator_->broadcast(command);
  GroupTrialResult all;
  for (int rank = 0; rank < coordinator_->size(); ++rank) {
    TrialResult result =
        from_wire(coordinator_->await(rank, wire::Report::kTrialResult).trial_result());
    all.seconds.push_back(result.seconds);
    if (rank == 0) all.timeline = std::move(result.timeline);
  }
  return all;
}

void WorkerGroup::start(KvCapacity capacity, const Tactics& tactics, ResultHandler on_result) {
  coordinator_->set_result_handler(std::move(on_result));
  wire::Command command;
  *command.mutable_start()->mutable_kv_capacity() = to_wire(capacity);
  *command.mutable_start()->mutable_tactics() = to_wire(tactics);
  coordinator_->broadcast(command);
  for (int rank = 0; rank < coordinator_->size(); ++rank) {
    coordinator_->await(rank, wire::Report::kStarted);
  }
}

void WorkerGroup::watch(std::chrono::milliseconds time) {
  coordinator_->watch(time);
}

void WorkerGroup::end(const GroupEnded& reason) {
  coordinator_->end(reason);
}

void WorkerGroup::disconnect() {
  end(GroupEnded::by_request());
  for (const auto& link : coordinator_->workers) link->dismiss();
}

std::vector<RankInfo> WorkerGroup::describe() const {
  std::vector<RankInfo> ranks;
  ranks.reserve(workers_.size());
  for (const WorkerInfo& worker : workers_) ranks.push_back(worker.rank);
  return ranks;
}

void WorkerGroup::send(const Forward* forward, const Sample* sample) {
  wire::Command command;
  if (forward != nullptr) *command.mutable_step()->mutable_forward() = to_wire(*forward);
  if (sample != nullptr) *command.mutable_step()->mutable_sample() = to_wire(*sample);
  coordinator_->broadcast(command);
}

}  // namespace weft
