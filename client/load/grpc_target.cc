#include "weft/client/load/grpc_target.h"

#include <grpcpp/completion_queue.h>

#include <stdexcept>
#include <unordered_map>
#include <utility>

#include "weft/client/channel.h"
#include "weft/v1/inference.grpc.pb.h"

namespace weft::load {
namespace {

// So that a busy queue cannot hold back the requests that are due.
constexpr int kEventsPerWait = 256;

std::chrono::system_clock::time_point deadline_after(std::chrono::duration<double> time) {
  return std::chrono::system_clock::now() +
         std::chrono::ceil<std::chrono::system_clock::duration>(time);
}

struct Call {
  explicit Call(Outcome& filled) : outcome(filled) {}

  // Takes the end of the one pending operation and starts the next. Returns whether there is one.
  bool advance(bool ok) {
    if (closing) return false;
    if (ok && started) note(Clock::now());
    started = true;
    closing = !ok;
    if (closing) {
      reader->Finish(&status, this);
    } else {
      reader->Read(&message, this);
    }
    return true;
  }

  void note(Clock::time_point now) {
    for (const v1::Choice& choice : message.choices()) {
      if (choice.token_ids_size() > 0) outcome.arrivals.push_back(now);
      if (choice.finish_reason() != v1::FINISH_REASON_UNSPECIFIED) outcome.finished = now;
    }
    if (!message.has_usage()) return;
    outcome.usage = {.input = message.usage().prompt_tokens(),
                     .cached = message.usage().cached_tokens(),
                     .output = message.usage().completion_tokens()};
  }

  Outcome& outcome;
  grpc::ClientContext context;
  std::unique_ptr<grpc::ClientAsyncReader<v1::GenerateResponse>> reader;
  v1::GenerateResponse message;
  grpc::Status status;
  bool started = false;
  bool closing = false;
};

class GrpcTarget : public Target {
 public:
  GrpcTarget(std::string address, RequestOptions options)
      : address_(std::move(address)), options_(std::move(options)), model_(ask_for_model()) {}

  ~GrpcTarget() override {
    for (const auto& [tag, call] : calls_) call->context.TryCancel();
    queue_.Shutdown();
    void* tag = nullptr;
    for (bool ok = false; queue_.Next(&tag, &ok);) {
    }
  }

  std::string address() const override { return address_; }
  std::string model() const override { return model_.name(); }

  void send(const PlannedRequest& planned, Outcome& outcome) override {
    v1::GenerateRequest request;
    const std::vector<int> ids = draw_prompt(planned, model_.vocab_size());
    request.mutable_token_ids()->mutable_ids()->Add(ids.begin(), ids.end());
    request.mutable_sampling()->set_temperature(static_cast<float>(options_.temperature));
    request.mutable_stopping()->set_max_tokens(planned.output_len);
    request.mutable_stopping()->set_ignore_eos(options_.ignore_eos);
    if (!options_.json_schema.empty()) {
      request.mutable_response_format()->set_json_schema(options_.json_schema);
    }

    auto owned = std::make_unique<Call>(outcome);
    Call& call = *owned;
    calls_.emplace(&call, std::move(owned));
    prepare(call.context);
    outcome.sent = Clock::now();
    call.reader = stub_.PrepareAsyncGenerateStream(&call.context, request, &queue_);
    call.reader->StartCall(&call);
  }

  int wait(Clock::time_point until) override {
    int ended = 0;
    for (int events = 0; events < kEventsPerWait; ++events) {
      void* tag = nullptr;
      bool ok = false;
      const auto deadline = events == 0 ? deadline_after(until - Clock::now())
                                        : std::chrono::system_clock::time_point();
      if (queue_.AsyncNext(&tag, &ok, deadline) != grpc::CompletionQueue::GOT_EVENT) break;
      Call& call = *calls_.at(tag);
      if (call.advance(ok)) continue;
      if (!call.status.ok()) call.outcome.error = cause_of(call.status);
      calls_.erase(tag);
      ++ended;
    }
    return ended;
  }

 private:
  void prepare(grpc::ClientContext& context) const {
    add_metadata(context, options_.api_key);
    if (options_.timeout_s == 0) return;
    context.set_deadline(deadline_after(std::chrono::duration<double>(options_.timeout_s)));
  }

  std::string cause_of(const grpc::Status& status) const {
    return "gRPC status " + std::to_string(status.error_code()) + ": " +
           explain_failure(status, *channel_, address_, options_.tls);
  }

  // On the load's own channel, so that no timed request pays for connecting.
  v1::ModelStatus ask_for_model() {
    grpc::ClientContext context;
    prepare(context);
    v1::GetStatusResponse server;
    if (const grpc::Status status = stub_.GetStatus(&context, {}, &server); !status.ok()) {
      throw std::runtime_error(explain_failure(status, *channel_, address_, options_.tls));
    }
    if (!server.ready() || server.model().vocab_size() < 1) {
      throw std::runtime_error("the server is not ready; try again when `weft status` says it is");
    }
    if (!options_.model.empty() && options_.model != server.model().name()) {
      throw std::runtime_error("the server at " + address_ + " serves " + server.model().name() +
                               ", not " + options_.model);
    }
    return server.model();
  }

  std::string address_;
  RequestOptions options_;
  std::shared_ptr<grpc::Channel> channel_ = open_channel(address_, options_.tls);
  v1::Inference::Stub stub_{channel_};
  v1::ModelStatus model_;
  grpc::CompletionQueue queue_;
  std::unordered_map<void*, std::unique_ptr<Call>> calls_;
};

}  // namespace

std::unique_ptr<Target> open_grpc_target(const std::string& address,
                                         const RequestOptions& options) {
  return std::make_unique<GrpcTarget>(address, options);
}

}  // namespace weft::load
