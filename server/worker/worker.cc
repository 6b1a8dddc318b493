#include "weft/server/worker/worker.h"

#include <grpcpp/channel.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <atomic>
#include <climits>
#include <cstdlib>
#include <fstream>
#include <mutex>
#include <thread>
#include <utility>

#include "weft/engine/executor/executor.h"
#include "weft/engine/overlap/group.h"
#include "weft/engine/weights/fingerprint.h"
#include "weft/server/common/task_queue.h"
#include "weft/server/launcher/supervisor.h"
#include "weft/server/wire/convert.h"
#include "weft/server/wire/protocol.h"
#include "weft/server/worker/stall_watch.h"
#include "weft/wire/worker.grpc.pb.h"

namespace weft {
namespace {

wire::Hello describe_process() {
  wire::Hello hello;
  hello.set_pid(getpid());
  hello.set_supervisor(getppid());
  char host[HOST_NAME_MAX + 1] = {};
  gethostname(host, HOST_NAME_MAX);
  hello.set_host(host);
  std::ifstream("/proc/sys/kernel/random/boot_id") >> *hello.mutable_machine();
  return hello;
}

// Four threads, so that none waits for another's work: the caller's reads commands and so always
// sees the stream close, one enqueues work on the device, one waits for the results, and one
// watches the others and the links.
class Worker {
 public:
  Worker(const WorkerOptions& options, const Door& door)
      : options_(options),
        model_folder_(options.model_folder.empty() ? door.model_folder
                                                   : options.model_folder.string()),
        with_weights_(door.with_weights),
        stub_(wire::Coordinator::NewStub(door.channel)) {
    add_token(options.frontend, context_);
    stream_ = stub_->Join(&context_);
  }

  // Returns how the stream ended.
  grpc::Status run() {
    watch_thread_.post([this] { watch(); });
    post(device_thread_, [this] { say_hello(); });
    for (wire::Command command; stream_->Read(&command);) {
      if (command.step().has_sample()) stalls_.begin_step(on_cpu_);
      post(device_thread_, [this, command = std::exchange(command, {})] { obey(command); });
    }
    const std::lock_guard lock(write_mutex_);
    stream_closed_ = true;
    return stream_->Finish();
  }

  // Whether it could not open its device or its files.
  bool is_unready() const { return is_unready_; }

 private:
  // After a failure the worker only waits to be dismissed, so that the front-end learns the cause
  // before it sees any exit.
  void attempt(const std::function<void()>& task) {
    try {
      if (!failed_) task();
    } catch (const std::exception& error) {
      failed_ = true;
      wire::Report report;
      report.mutable_failure()->set_cause(error.what());
      send(report);
    }
  }

  void post(TaskQueue& thread, std::function<void()> task) {
    thread.post([this, task = std::move(task)] { attempt(task); });
  }

  void send(wire::Report& report) {
    report.set_epoch(epoch_);
    const std::lock_guard lock(write_mutex_);
    if (!stream_closed_) stream_->Write(report);
  }

  // A link's error shows in no call: the step just waits for ever.
  [[noreturn]] void watch() {
    for (;; std::this_thread::sleep_for(wire::kPulsePeriod)) {
      attempt([this] {
        if (const Communicator* group = watched_group_) group->throw_if_failed();
        if (const PeerGroup* peers = watched_peers_) peers->throw_if_failed();
      });
      const std::chrono::duration<double> stalled = wire::kPulsePeriod * stalls_.look();
      wire::Report report;
      report.mutable_pulse()->set_stalled_seconds(stalled.count());
      send(report);
    }
  }

  void say_hello() {
    wire::Report report;
    wire::Hello& hello = *report.mutable_hello() = describe_process();
    hello.set_lineage(options_.lineage);
    try {
      if (!model_folder_.empty())
        checkpoint_ = checkpoint_fingerprint(model_folder_, with_weights_);
      hello.set_checkpoint(checkpoint_);
      RankDevice opened = options_.open_device();
      device_ = std::move(opened.device);
      on_cpu_ = device_->info().kind == DeviceKind::kCpu;
      hello.set_device(opened.label);
      hello.set_device_name(device_->info().name);
      hello.set_device_uuid(device_->info().uuid);
      hello.set_device_bytes(device_->memory().total_bytes);
      hello.set_ranks_on_device(options_.ranks_on_device);
      hello.set_sm_count(device_->info().sm_count);
    } catch (const std::exception& error) {
      failed_ = is_unready_ = true;
      hello.set_problem(error.what());
    }
    send(report);
  }

  void obey(const wire::Command& command) {
    if (epoch_ == 0) epoch_ = command.epoch();
    if (command.epoch() != epoch_) throw std::runtime_error("a command came from another epoch");

    wire::Report report;
    if (command.has_step() && executor_) return run_step(command.step());
    if (command.has_new_group()) {
      report.mutable_group_id()->set_id(device_->new_group_id());
    } else if (command.has_join_group() && !group_) {
      group_ = device_->join(from_wire(command.join_group()));
      watched_group_ = group_.get();
      report.mutable_verified();
    } else if (command.has_load() && group_ && !executor_) {
      *report.mutable_loaded() = load(command.load());
    } else if (command.has_make_peers() && !executor_) {
      *report.mutable_peer_state() = make_probe(command.make_peers());
    } else if (command.has_connect_peers() && peers()) {
      *report.mutable_peer_state() = connect_peers(command.connect_peers());
    } else if (command.has_verify_peers() && peers()) {
      *report.mutable_peer_state() = verify_peers(command.verify_peers());
    } else if (command.has_verify_group() && group_) {
      verify_communicator(*device_, *group_);
      report.mutable_verified();
    } else if (command.has_trial() && executor_) {
      *report.mutable_trial_result() = to_wire(executor_->measure(from_wire(command.trial())));
    } else if (command.has_start() && executor_) {
      executor_->start(from_wire(command.start().kv_capacity()),
                       from_wire(command.start().tactics()));
      report.mutable_started();
    } else {
      throw std::runtime_error("a command came out of turn");
    }
    send(report);
  }

  wire::Loaded load(const wire::Load& command) {
    ExecutorOptions options = from_wire(command.executor());
    options.model_folder = model_folder_;
    executor_.emplace(*device_, *group_, options);
    // A spare may have waited for days since its hello.
    if (checkpoint_fingerprint(model_folder_, with_weights_) != checkpoint_) {
      throw std::runtime_error("its checkpoint has changed on disk since it joined");
    }
    wire::Loaded loaded;
    loaded.set_dtype(std::string(name_of(executor_->dtype())));
    const auto& [schemes, fallbacks] = executor_->quantized();
    loaded.mutable_schemes()->Add(schemes.begin(), schemes.end());
    loaded.mutable_fallbacks()->Add(fallbacks.begin(), fallbacks.end());
    *loaded.mutable_kv_capacity() = to_wire(executor_->kv_capacity(from_wire(command.kv_budget())));
    if (peers()) loaded.set_peer_handle(peers()->handle());
    return loaded;
  }

  PeerGroup* peers() const { return executor_ ? executor_->peers() : probe_.get(); }

  wire::PeerState make_probe(const wire::MakePeers& command) {
    return try_peers([&](auto& state) {
      probe_ = device_->make_peer_group({.rank = command.rank(), .size = command.size()});
      state.set_handle(probe_->handle());
    });
  }

  wire::PeerState connect_peers(const wire::ConnectPeers& command) {
    const std::vector<std::string> handles(command.handles().begin(), command.handles().end());
    return try_peers([&](auto& /*state*/) { peers()->connect(handles); });
  }

  wire::PeerState verify_peers(const wire::VerifyPeers& command) {
    return try_peers([&](auto& state) {
      peers()->verify(*device_->make_stream(StreamRole::kCompute),
                      std::chrono::milliseconds(command.patience_ms()));
      if (!executor_) return;
      state.set_peer_tokens(executor_->peer_tokens());
      watched_peers_ = peers();
    });
  }

  // The group can do without peer access, so it is the front-end that judges a problem.
  static wire::PeerState try_peers(const std::function<void(wire::PeerState&)>& attempt) {
    wire::PeerState state;
    try {
      attempt(state);
    } catch (const std::exception& error) {
      state.set_problem(error.what());
    }
    return state;
  }

  void run_step(const wire::Step& step) {
    if (step.has_forward()) executor_->forward(from_wire(step.forward()));
    if (!step.has_sample()) return;
    executor_->sample(from_wire(step.sample()));
    post(result_thread_, [this] {
      wire::Report report;
      *report.mutable_result() = to_wire(executor_->collect());
      stalls_.end_step();
      send(report);
    });
  }

  const WorkerOptions& options_;
  const std::string model_folder_;
  const bool with_weights_;
  grpc::ClientContext context_;
  std::unique_ptr<wire::Coordinator::Stub> stub_;
  std::unique_ptr<grpc::ClientReaderWriter<wire::Report, wire::Command>> stream_;
  std::mutex write_mutex_;
  bool stream_closed_ = false;
  std::atomic<std::uint64_t> epoch_ = 0;
  std::atomic<bool> failed_ = false;
  std::atomic<bool> is_unready_ = false;
  std::uint64_t checkpoint_ = 0;

  StallWatch stalls_;
  std::atomic<bool> on_cpu_ = false;
  std::atomic<const Communicator*> watched_group_ = nullptr;
  std::atomic<const PeerGroup*> watched_peers_ = nullptr;

  std::unique_ptr<Device> device_;
  std::unique_ptr<PeerGroup> probe_;  // Stays, since other ranks have its memory mapped.
  std::unique_ptr<Communicator> group_;
  std::optional<Executor> executor_;

  TaskQueue watch_thread_{"weft-watch"};
  TaskQueue result_thread_{"weft-result"};
  TaskQueue device_thread_{"weft-device"};
};

[[noreturn]] void leave(const WorkerOptions& options, const std::string& cause, int status) {
  const std::string& address = options.frontend.address;
  // A front-end tells of its own children's troubles, but does not see them leave at its door.
  if (!address.empty() || status == kRefusedStatus) {
    spdlog::error("the worker cannot serve {}: {}", address.empty() ? "its parent" : address,
                  cause);
  }
  std::_Exit(status);
}

}  // namespace

void run_worker(const WorkerOptions& options) {
  try {
    Worker worker(options, knock(options.frontend));
    const grpc::Status status = worker.run();
    if (status.error_code() == grpc::CANCELLED) std::_Exit(EXIT_SUCCESS);  // Dismissed.
    const bool is_refusal = status.error_code() == grpc::FAILED_PRECONDITION;
    const int refused = worker.is_unready() ? kUnreadyStatus : kRefusedStatus;
    leave(options, status.error_message(), is_refusal ? refused : EXIT_FAILURE);
  } catch (const TurnedAway& refusal) {
    leave(options, refusal.what(), kRefusedStatus);
  }
}

}  // namespace weft
