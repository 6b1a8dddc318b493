#include "weft/server/worker/worker.h"

#include <fmt/core.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <mutex>
#include <thread>
#include <utility>

#include "weft/engine/executor/executor.h"
#include "weft/engine/overlap/group.h"
#include "weft/server/common/task_queue.h"
#include "weft/server/common/version.h"
#include "weft/server/wire/convert.h"
#include "weft/wire/worker.grpc.pb.h"

namespace weft {
namespace {

std::shared_ptr<grpc::Channel> dial(const std::string& address) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  return grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments);
}

// Four threads, so that none waits for another's work: the caller's reads commands and so always
// sees the stream close, one enqueues work on the device, one waits for the results, and one
// watches the peers.
class Worker {
 public:
  explicit Worker(const WorkerOptions& options)
      : options_(options),
        stub_(wire::Coordinator::NewStub(dial(options.address))),
        stream_(stub_->Join(&context_)) {}

  // Returns how the stream ended.
  grpc::Status run() {
    post(device_thread_, [this] { say_hello(); });
    for (wire::Command command; stream_->Read(&command);) {
      post(device_thread_, [this, command = std::exchange(command, {})] { obey(command); });
    }
    const std::lock_guard lock(write_mutex_);
    stream_closed_ = true;
    return stream_->Finish();
  }

 private:
  // After a failure the worker only waits to be dismissed, so that the front-end learns the cause
  // before it sees any exit.
  void post(TaskQueue& thread, std::function<void()> task) {
    thread.post([this, task = std::move(task)] {
      try {
        if (!failed_) task();
      } catch (const std::exception& error) {
        failed_ = true;
        wire::Report report;
        report.mutable_failure()->set_cause(error.what());
        send(report);
      }
    });
  }

  void send(wire::Report& report) {
    report.set_epoch(epoch_);
    if (options_.rank) report.set_rank(*options_.rank);
    const std::lock_guard lock(write_mutex_);
    if (!stream_closed_) stream_->Write(report);
  }

  void say_hello() {
    device_ = options_.open_device();
    wire::Report report;
    wire::Hello& hello = *report.mutable_hello();
    hello.set_version(kVersion);
    hello.set_pid(getpid());
    hello.set_device(options_.device);
    hello.set_device_name(device_->info().name);
    hello.set_device_uuid(device_->info().uuid);
    hello.set_sm_count(device_->info().sm_count);
    send(report);
  }

  void obey(const wire::Command& command) {
    if (epoch_ == 0) epoch_ = command.epoch();
    if (command.epoch() != epoch_) throw std::runtime_error("a command came from another epoch");

    wire::Report report;
    if (command.has_step() && executor_) return run_step(command.step());
    if (command.has_new_group()) {
      report.mutable_group_id()->set_id(device_->new_group_id());
    } else if (command.has_load() && !executor_) {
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
    group_ = device_->join(from_wire(command.group()));
    executor_.emplace(*device_, *group_, from_wire(command.executor()));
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
      watch(*peers());
    });
  }

  // A step that has given up on a rank goes on to NCCL's collectives, which wait for it for ever.
  void watch(const PeerGroup& group) {
    post(watch_thread_, [&group] {
      for (;; std::this_thread::sleep_for(std::chrono::seconds(1))) group.throw_if_failed();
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
      send(report);
    });
  }

  const WorkerOptions& options_;
  grpc::ClientContext context_;
  std::unique_ptr<wire::Coordinator::Stub> stub_;
  std::unique_ptr<grpc::ClientReaderWriter<wire::Report, wire::Command>> stream_;
  std::mutex write_mutex_;
  bool stream_closed_ = false;
  std::atomic<std::uint64_t> epoch_ = 0;
  std::atomic<bool> failed_ = false;

  std::unique_ptr<Device> device_;
  std::unique_ptr<PeerGroup> probe_;  // Stays, since other ranks have its memory mapped.
  std::unique_ptr<Communicator> group_;
  std::optional<Executor> executor_;

  TaskQueue watch_thread_{"weft-watch"};
  TaskQueue result_thread_{"weft-result"};
  TaskQueue device_thread_{"weft-device"};
};

}  // namespace

void run_worker(const WorkerOptions& options) {
  Worker worker(options);
  const grpc::Status status = worker.run();
  if (status.error_code() == grpc::CANCELLED) std::_Exit(EXIT_SUCCESS);  // Dismissed.
  fmt::print(stderr, "error: the worker has no front-end at {}: {}\n", options.address,
             status.error_message());
  std::_Exit(EXIT_FAILURE);
}

}  // namespace weft
