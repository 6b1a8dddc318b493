#include "weft/server/rpc/worker_port.h"

#include <fmt/core.h>
#include <grpcpp/server.h>

#include <atomic>
#include <condition_variable>
#include <list>
#include <mutex>
#include <thread>
#include <utility>

#include "weft/server/common/secret.h"
#include "weft/server/common/version.h"
#include "weft/server/rpc/credentials.h"
#include "weft/server/wire/protocol.h"
#include "weft/wire/worker.grpc.pb.h"

namespace weft {
namespace {

using Seconds = std::chrono::duration<double>;
using WorkerStream = grpc::ServerReaderWriter<wire::Command, wire::Report>;

// Silence is counted in these, not by the clock: a pause of this process is not the workers' fault.
constexpr std::chrono::milliseconds kTick{250};
// Ranks that wait for a frozen one stall too, and it is the silent one that should be named.
constexpr Seconds kStallMargin = 2 * wire::kPulsePeriod;
// Lets the cancellations reach the workers, which would otherwise report a lost front-end.
constexpr std::chrono::milliseconds kDisconnectGrace{500};

WorkerInfo info_of(const wire::Hello& hello, const WorkerTerms& terms) {
  const bool is_remote = !terms.token.empty();
  return {.rank = {.device = hello.device(),
                   .device_name = hello.device_name(),
                   .pid = hello.pid(),
                   .uuid = hello.device_uuid(),
                   .host = is_remote ? hello.host() : ""},
          .machine = hello.machine(),
          .name = fmt::format("{} of process {} on {}", hello.device(), hello.supervisor(),
                              hello.host()),
          .lineage = hello.lineage(),
          .device_bytes = hello.device_bytes(),
          .ranks_on_device = std::max(hello.ranks_on_device(), 1),
          .sm_count = hello.sm_count(),
          .problem = hello.problem()};
}

class Link final : public WorkerLink {
 public:
  Link(grpc::ServerContext& context, WorkerStream& stream, Seconds timeout)
      : timeout_(timeout), context_(&context), stream_(&stream), reader_(stream) {}

  const WorkerInfo& info() const override { return info_; }
  bool is_open() const override { return !has_ended_; }

  void listen(Listener listener) override {
    const std::lock_guard lock(mutex_);
    listener_ = std::move(listener);
    if (has_ended_) listener_.on_end(cause_);
  }

  // A write that fails means a closed stream, which the reader reports.
  void send(const wire::Command& command) override {
    const std::lock_guard lock(write_mutex_);
    if (stream_ != nullptr) stream_->Write(command);
  }

  void dismiss() override {
    {
      const std::lock_guard lock(mutex_);
      listener_ = {};
    }
    end(std::nullopt);
  }

  void set_info(WorkerInfo info) { info_ = std::move(info); }

  // The next report that is not a pulse.
  bool read(wire::Report& report) {
    while (reader_.Read(&report)) {
      silent_ticks_ = 0;
      if (!report.has_pulse()) return true;
      if (Seconds(report.pulse().stalled_seconds()) >= timeout_ + kStallMargin) {
        time_out("its device got nowhere with a step");
      }
    }
    return false;
  }

  void deliver(const wire::Report& report) {
    const std::lock_guard lock(mutex_);
    if (!has_ended_ && listener_.on_report) listener_.on_report(report);
  }

  void tick() {
    if (kTick * ++silent_ticks_ > timeout_) time_out("it gave no sign of life");
  }

  // Before the call returns.
  void detach() {
    {
      const std::lock_guard lock(mutex_);
      context_ = nullptr;
    }
    end(std::nullopt);
    const std::lock_guard lock(write_mutex_);
    stream_ = nullptr;
  }

 private:
  void time_out(std::string_view what) {
    end(fmt::format("{} for {:g} s (--worker-timeout)", what, timeout_.count()));
  }

  void end(std::optional<std::string> cause) {
    const std::lock_guard lock(mutex_);
    if (has_ended_.exchange(true)) return;
    cause_ = std::move(cause);
    if (listener_.on_end) listener_.on_end(cause_);
    if (context_ != nullptr) context_->TryCancel();
  }

  const Seconds timeout_;
  WorkerInfo info_;
  std::atomic<int> silent_ticks_ = 0;
  std::atomic<bool> has_ended_ = false;

  std::mutex mutex_;
  grpc::ServerContext* context_;
  Listener listener_;
  std::optional<std::string> cause_;

  std::mutex write_mutex_;  // Apart from mutex_, since a write can block.
  WorkerStream* stream_;
  WorkerStream& reader_;  // For the call's own thread.
};

}  // namespace

// Uses gRPC's blocking API, unlike the public server: a rank is worth a thread, and its results
// then never queue behind clients' calls.
class WorkerPort::Service final : public wire::Coordinator::Service {
 public:
  Service(WorkerTerms terms, Admit admit) : terms_(std::move(terms)), admit_(std::move(admit)) {
    grpc::ServerBuilder builder;
    builder.SetMaxReceiveMessageSize(-1);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
    builder.RegisterService(this);
    adopt = add_socket_entrance(builder, terms_.tls);
    server_ = builder.BuildAndStart();
    if (!server_) throw std::runtime_error("cannot start the gRPC server for workers");
  }

  ~Service() override {
    {
      const std::lock_guard lock(mutex_);
      for (Link* link : links_) link->dismiss();
    }
    server_->Shutdown(std::chrono::system_clock::now() + kDisconnectGrace);
  }

  std::function<void(int)> adopt;

 private:
  grpc::Status Knock(grpc::ServerContext* context, const wire::Empty* /*request*/,
                     wire::Terms* terms) override {
    if (!has_token(*context)) return wrong_token();
    terms->set_version(kVersion);
    terms->set_model_folder(terms_.model_folder.string());
    terms->set_with_weights(terms_.with_weights);
    return grpc::Status::OK;
  }

  grpc::Status Join(grpc::ServerContext* context, WorkerStream* stream) override {
    if (!has_token(*context)) return wrong_token();
    const auto link = std::make_shared<Link>(*context, *stream, terms_.timeout);
    std::unique_lock lock(mutex_);
    const auto watched = links_.insert(links_.end(), link.get());
    lock.unlock();
    const grpc::Status status = serve(link);
    link->detach();
    lock.lock();
    links_.erase(watched);
    return status;
  }

  grpc::Status serve(const std::shared_ptr<Link>& link) {
    wire::Report report;
    if (!link->read(report) || !report.has_hello()) return grpc::Status::CANCELLED;
    WorkerInfo info = info_of(report.hello(), terms_);
    if (info.problem.empty() && report.hello().checkpoint() != terms_.fingerprint) {
      info.problem = fmt::format("its checkpoint is not the one that the front-end read from {}",
                                 terms_.model_folder.string());
    }
    link->set_info(std::move(info));
    if (const std::string refusal = admit_(link); !refusal.empty()) {
      return {grpc::FAILED_PRECONDITION, refusal};
    }
    while (link->read(report)) link->deliver(report);
    return grpc::Status::CANCELLED;
  }

  bool has_token(const grpc::ServerContext& context) const {
    if (terms_.token.empty()) return true;
    const auto offered = context.client_metadata().find(wire::kTokenKey);
    return offered != context.client_metadata().end() &&
           is_same_secret(terms_.token, {offered->second.data(), offered->second.size()});
  }

  static grpc::Status wrong_token() {
    return {grpc::UNAUTHENTICATED, "its --join-token is not the front-end's"};
  }

  void watch(const std::stop_token& stopped) {
    std::unique_lock lock(mutex_);
    std::condition_variable_any never;
    while (!never.wait_for(lock, stopped, kTick, [&] { return stopped.stop_requested(); })) {
      for (Link* link : links_) link->tick();
    }
  }

  const WorkerTerms terms_;
  const Admit admit_;
  std::mutex mutex_;
  std::list<Link*> links_;
  std::unique_ptr<grpc::Server> server_;
  std::jthread watcher_{[this](const std::stop_token& stopped) { watch(stopped); }};
};

WorkerPort::WorkerPort(WorkerTerms terms, Admit admit)
    : service_(std::make_unique<Service>(std::move(terms), std::move(admit))) {}

WorkerPort::~WorkerPort() = default;

void WorkerPort::adopt(int socket) {
  service_->adopt(socket);
}

}  // namespace weft
