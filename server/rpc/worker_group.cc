#include "weft/server/rpc/worker_group.h"

#include <fmt/core.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <condition_variable>
#include <limits>
#include <mutex>
#include <utility>

#include "weft/server/common/version.h"
#include "weft/server/wire/convert.h"
#include "weft/wire/worker.grpc.pb.h"

namespace weft {
namespace {

// Of the ranks' PeerStates; empty if none has one.
std::string first_problem(const std::vector<wire::Report>& reports) {
  for (std::size_t rank = 0; rank < reports.size(); ++rank) {
    const std::string& problem = reports[rank].peer_state().problem();
    if (!problem.empty()) return fmt::format("rank {}: {}", rank, problem);
  }
  return {};
}

}  // namespace

// Uses gRPC's blocking API, unlike the public server: a rank is worth a thread, and its results
// then never queue behind clients' calls.
class WorkerGroup::Coordinator final : public wire::Coordinator::Service {
 public:
  using WorkerStream = grpc::ServerReaderWriter<wire::Command, wire::Report>;

  Coordinator(const std::string& address, int size, std::uint64_t epoch)
      : epoch_(epoch), workers_(size) {
    grpc::ServerBuilder builder;
    builder.AddListeningPort(address, grpc::InsecureServerCredentials());
    builder.SetMaxReceiveMessageSize(-1);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
    builder.RegisterService(this);
    server_ = builder.BuildAndStart();
    if (!server_) throw std::runtime_error("cannot listen for workers on " + address);
  }

  int size() const { return static_cast<int>(workers_.size()); }

  // A write that fails means a closed stream, which the worker's reader reports.
  void send(int rank, wire::Command& command) {
    command.set_epoch(epoch_);
    Worker& worker = workers_[rank];
    const std::lock_guard lock(worker.stream_mutex);
    if (worker.stream != nullptr) worker.stream->Write(command);
  }

  void broadcast(wire::Command& command) {
    for (int rank = 0; rank < size(); ++rank) send(rank, command);
  }

  wire::Report await(int rank, wire::Report::BodyCase expected) {
    std::unique_lock lock(mutex_);
    std::optional<wire::Report>& report = workers_[rank].report;
    changed_.wait(lock, [&] { return ended_ || report; });
    if (ended_) throw GroupEnded(*ended_);
    if (report->body_case() != expected) {
      throw GroupEnded::by_failure(fmt::format("rank {} sent a report out of turn", rank));
    }
    return *std::exchange(report, std::nullopt);
  }

  // Sends a check of the links to every rank, and returns their reports. A broken link does not
  // fail but hangs, and so ends the group once `patience` has passed.
  std::vector<wire::Report> check_links(wire::Command& command, wire::Report::BodyCase expected,
                                        std::chrono::milliseconds patience) {
    broadcast(command);
    if (std::unique_lock lock(mutex_); !changed_.wait_for(lock, patience, [&] {
          return ended_ ||
                 std::ranges::all_of(workers_, [](auto& w) { return w.report.has_value(); });
        })) {
      const auto late = std::ranges::find_if(workers_, [](auto& w) { return !w.report; });
      ended_ = GroupEnded::by_failure(fmt::format(
          "rank {} did not finish its first all-reduce within {:g} s, so a link between the ranks "
          "is broken\n  try NCCL_P2P_DISABLE=1 with --reduce nccl, or turn off ACS and the IOMMU "
          "between the GPUs; NCCL_DEBUG=INFO tells more",
          late - workers_.begin(), std::chrono::duration<double>(patience).count()));
    }
    std::vector<wire::Report> reports;
    reports.reserve(size());
    for (int rank = 0; rank < size(); ++rank) reports.push_back(await(rank, expected));
    return reports;
  }

  [[noreturn]] void await_end() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return ended_.has_value(); });
    throw GroupEnded(*ended_);
  }

  void end(const GroupEnded& reason) {
    const std::lock_guard lock(mutex_);
    if (!ended_) ended_ = reason;
    changed_.notify_all();
  }

  void disconnect() {
    end(GroupEnded::by_request());
    {
      const std::lock_guard lock(mutex_);
      for (const Worker& worker : workers_) {
        if (worker.context != nullptr) worker.context->TryCancel();
      }
    }
    server_->Shutdown(std::chrono::system_clock::now() + kDisconnectGrace);
  }

  void set_result_handler(ResultHandler handler) {
    const std::lock_guard lock(mutex_);
    on_result_ = std::move(handler);
  }

  std::vector<wire::Hello> hellos;  // By rank, once gathered.

 private:
  // Lets the cancellations reach the workers, which would otherwise report a lost front-end.
  static constexpr std::chrono::milliseconds kDisconnectGrace{500};

  struct Worker {
    grpc::ServerContext* context = nullptr;  // While the rank is taken.
    std::optional<wire::Report> report;      // Until await() takes it.
    std::mutex stream_mutex;                 // Apart from mutex_, since a write can block.
    WorkerStream* stream = nullptr;
  };

  grpc::Status Join(grpc::ServerContext* context, WorkerStream* stream) override {
    wire::Report report;
    if (!stream->Read(&report)) return grpc::Status::CANCELLED;
    const std::optional<int> rank = assign_rank(report, context);
    if (!rank) return {grpc::FAILED_PRECONDITION, "the group has no rank for this worker"};

    set_stream(*rank, stream);
    try {
      do {
        handle(*rank, report);
      } while (stream->Read(&report));
      end(GroupEnded::by_loss_of(*rank));
    } catch (const std::exception& error) {
      end(GroupEnded::by_failure(fmt::format("rank {} failed: {}", *rank, error.what())));
    }
    set_stream(*rank, nullptr);
    const std::lock_guard lock(mutex_);
    workers_[*rank].context = nullptr;
    return grpc::Status::CANCELLED;
  }

  std::optional<int> assign_rank(const wire::Report& first, grpc::ServerContext* context) {
    const std::lock_guard lock(mutex_);
    for (int rank = 0; rank < size(); ++rank) {
      if (workers_[rank].context != nullptr || (first.has_rank() && first.rank() != rank)) continue;
      workers_[rank].context = context;
      return rank;
    }
    return std::nullopt;
  }

  void set_stream(int rank, WorkerStream* stream) {
    const std::lock_guard lock(workers_[rank].stream_mutex);
    workers_[rank].stream = stream;
  }

  void handle(int rank, const wire::Report& report) {
    if (report.has_failure()) throw std::runtime_error(report.failure().cause());
    if (report.has_hello() && report.hello().version() != kVersion) {
      throw std::runtime_error(fmt::format("its version is {}, but the front-end's is {}",
                                           report.hello().version(), kVersion));
    }
    if (!report.has_hello() && report.epoch() != epoch_) {
      throw std::runtime_error(
          fmt::format("its epoch is {}, but the group's is {}", report.epoch(), epoch_));
    }
    const std::lock_guard lock(mutex_);
    if (report.has_result() && on_result_) return on_result_(rank, from_wire(report.result()));
    workers_[rank].report = report;
    changed_.notify_all();
  }

  const std::uint64_t epoch_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Worker> workers_;
  std::optional<GroupEnded> ended_;
  ResultHandler on_result_;
  std::unique_ptr<grpc::Server> server_;
};

WorkerGroup::WorkerGroup(const std::string& address, int size, std::uint64_t epoch,
                         LinkPatience patience)
    : patience_(patience), coordinator_(std::make_unique<Coordinator>(address, size, epoch)) {}

WorkerGroup::~WorkerGroup() {
  disconnect();
}

void WorkerGroup::gather() {
  for (int rank = 0; rank < coordinator_->size(); ++rank) {
    coordinator_->hellos.push_back(coordinator_->await(rank, wire::Report::kHello).hello());
  }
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

  wire::Command command;
  if (group.size > 1) {
    command.mutable_new_group();
    coordinator_->send(0, command);
    group.id = coordinator_->await(0, wire::Report::kGroupId).group_id().id();
  }

  if (modelled) {
    group.size = modelled->ranks;
    group.modelled_link_bytes_per_second = modelled->bytes_per_second;
  }

  const std::vector<wire::Hello>& hellos = coordinator_->hellos;
  for (group.rank = 0; group.rank < coordinator_->size(); ++group.rank) {
    const std::string& gpu = hellos[group.rank].device_uuid();
    budget.ranks_on_device =
        gpu.empty() ? 1 : std::ranges::count(hellos, gpu, &wire::Hello::device_uuid);
    wire::Load& load = *command.mutable_load();
    *load.mutable_group() = to_wire(group);
    *load.mutable_executor() = to_wire(options);
    *load.mutable_kv_budget() = to_wire(budget);
    coordinator_->send(group.rank, command);
  }

  constexpr int kAny = std::numeric_limits<int>::max();
  LoadReport report{.kv = {kAny, kAny}, .hardware = {group.size, hellos.front().sm_count()}};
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
    report.hardware.sm_count = std::min(report.hardware.sm_count, hellos[rank].sm_count());
    handles.push_back(loaded.peer_handle());
  }
  if (report.kv.blocks == options.most_kv_blocks()) report.kv.swap_blocks = 0;
  if (modelled) return report;

  if (wants_peers && access.problem.empty()) {
    access = connect_peers(handles);
    judge();
    report.hardware.peer_tokens = access.tokens;
  }
  if (group.size > 1) {
    command.mutable_verify_group();
    coordinator_->check_links(command, wire::Report::kVerified, patience_.communicator);
  }
  return report;
}

WorkerGroup::PeerAccess WorkerGroup::probe_peers() {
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

WorkerGroup::PeerAccess WorkerGroup::connect_peers(const std::vector<std::string>& handles) {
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

void WorkerGroup::wait() {
  coordinator_->await_end();
}

void WorkerGroup::end(const GroupEnded& reason) {
  coordinator_->end(reason);
}

void WorkerGroup::disconnect() {
  coordinator_->disconnect();
}

std::vector<RankInfo> WorkerGroup::describe() const {
  std::vector<RankInfo> ranks;
  for (const wire::Hello& hello : coordinator_->hellos) {
    ranks.push_back({hello.device(), hello.device_name(), hello.pid(), hello.device_uuid()});
  }
  return ranks;
}

void WorkerGroup::send(const Forward& forward, const Sample& sample) {
  wire::Command command;
  *command.mutable_step()->mutable_forward() = to_wire(forward);
  *command.mutable_step()->mutable_sample() = to_wire(sample);
  coordinator_->broadcast(command);
}

}  // namespace weft
