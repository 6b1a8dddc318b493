#include "weft/server/rpc/generate_calls.h"

#include <grpcpp/alarm.h>

#include <memory>
#include <mutex>
#include <optional>
#include <utility>

#include "weft/engine/text/utf8.h"
#include "weft/server/rpc/api_messages.h"

namespace weft {
namespace {

constexpr const char* kRequestIdKey = "x-request-id";
// A gRPC status travels in a header, and clients refuse more than 8 KiB of those. Escaping can
// triple its size.
constexpr std::size_t kMaxStatusBytes = 2000;

// Empty if the client sent none.
std::string_view metadata_of(const grpc::CallbackServerContext& context, const char* key) {
  const auto found = context.client_metadata().find(key);
  if (found == context.client_metadata().end()) return {};
  return {found->second.data(), found->second.size()};
}

RequestLabel label_call(grpc::CallbackServerContext& context) {
  RequestLabel label{.id = request_id(metadata_of(context, kRequestIdKey)), .api = "grpc"};
  context.AddInitialMetadata(kRequestIdKey, label.id);
  return label;
}

std::optional<std::chrono::steady_clock::time_point> deadline_of(
    const grpc::CallbackServerContext& context) {
  constexpr std::chrono::years kNever{1};
  const auto left = context.deadline() - std::chrono::system_clock::now();
  if (left > kNever) return std::nullopt;
  return std::chrono::steady_clock::now() + left;
}

// Passes an answer from its buffer to the reactor. It owns itself until gRPC is done with it.
template <typename Reactor>
class Call : public Reactor, public std::enable_shared_from_this<Call<Reactor>> {
 public:
  Call(Frontend& frontend, const v1::GenerateRequest& request, grpc::CallbackServerContext& context)
      : frontend(frontend), context(context), request_(request) {}

  Reactor* start(Delivery delivery) {
    self_ = this->shared_from_this();
    answer = std::make_shared<AnswerBuffer>(delivery, [weak = this->weak_from_this()] {
      if (const auto call = weak.lock()) call->update([] {});
    });
    const RequestLabel label = label_call(context);
    if (const std::optional<RequestError> error = submit(label)) {
      frontend.record_refusal(label, error->kind);
      answer->fail(*error);
    }
    return this;
  }

  void OnCancel() final {
    answer->cancel();
    update([&] { outcome = grpc::Status::CANCELLED; });
  }

  void OnDone() final {
    answer->cancel();
    self_.reset();
  }

 protected:
  // Runs under the lock after each change. gRPC never runs a reaction inside the calls made here.
  virtual void advance() = 0;

  template <typename Change>
  void update(Change change) {
    const std::lock_guard lock(mutex_);
    if (finished_) return;
    change();
    if (!finished_) advance();
  }

  // The last progress sets the outcome.
  std::optional<Progress> take() {
    std::optional<Progress> progress = answer->take();
    if (progress && progress->is_last()) {
      outcome = progress->error ? status_of(*progress->error) : grpc::Status::OK;
    }
    return progress;
  }

  v1::GenerateResponse message_of(const Progress& progress) const {
    return to_api(progress, request_.has_logprobs(), frontend.model());
  }

  void finish() {
    finished_ = true;
    this->Finish(*outcome);
  }

  Frontend& frontend;
  grpc::CallbackServerContext& context;
  std::shared_ptr<AnswerBuffer> answer;
  std::optional<grpc::Status> outcome;  // Set once nothing more is to be taken.

 private:
  // Returns why the request did not reach the front-end, if it did not.
  std::optional<RequestError> submit(const RequestLabel& label) {
    if (auto error = check_key(context, frontend)) return error;
    try {
      Request request = from_api(request_);
      request.label = label;
      request.deadline = deadline_of(context);
      frontend.generate(std::move(request), answer);
      return std::nullopt;
    } catch (const std::exception& error) {
      return RequestError::from(error);
    }
  }

  const v1::GenerateRequest& request_;
  std::shared_ptr<Call> self_;
  std::mutex mutex_;
  bool finished_ = false;
};

class UnaryCall final : public Call<grpc::ServerUnaryReactor> {
 public:
  UnaryCall(Frontend& frontend, const v1::GenerateRequest& request,
            grpc::CallbackServerContext& context, v1::GenerateResponse& response)
      : Call(frontend, request, context), response_(response) {}

 private:
  void advance() override {
    if (!outcome) {
      whole_ = take();
      if (whole_ && defer_if_long()) return;
    }
    if (!outcome) return;
    if (outcome->ok()) response_ = message_of(*whole_);
    finish();
  }

  // Writing a long answer would hold up all streams, whose thread this is.
  bool defer_if_long() {
    constexpr std::size_t kLongBytes = 64 << 10;
    std::size_t bytes = 0;
    for (const Delta& delta : whole_->deltas) bytes += bytes_of(delta);
    const auto resume = [call = std::static_pointer_cast<UnaryCall>(shared_from_this())] {
      call->update([] {});
    };
    return bytes >= kLongBytes && !frontend.defer(bytes, resume);
  }

  v1::GenerateResponse& response_;
  std::optional<Progress> whole_;
};

// One message is written at a time, and the next holds what came meanwhile. So a slow reader holds
// no slot or block for longer than a fast one.
class StreamingCall final : public Call<AnswerStream> {
 public:
  StreamingCall(Frontend& frontend, const v1::GenerateRequest& request,
                grpc::CallbackServerContext& context, std::chrono::milliseconds stall_limit)
      : Call(frontend, request, context), stall_limit_(stall_limit) {}

  void OnWriteDone(bool ok) override {
    update([&] {
      write_deadline_.reset();
      if (!ok) outcome = grpc::Status::CANCELLED;
    });
  }

 private:
  using Clock = std::chrono::system_clock;  // The one that grpc::Alarm takes.

  void advance() override {
    while (!write_deadline_ && !outcome) {
      const std::optional<Progress> progress = take();
      if (!progress) return;
      if (progress->deltas.empty()) continue;
      message_ = message_of(*progress);
      write_deadline_ = Clock::now() + stall_limit_;
      StartWrite(&message_);
    }
    if (!write_deadline_) return finish();
    if (!stall_alarm_) set_stall_alarm();
  }

  // Set for one write and left to run out, which is far cheaper than an alarm for each.
  void set_stall_alarm() {
    stall_alarm_.emplace().Set(*write_deadline_, [weak = weak_from_this()](bool /*expired*/) {
      if (const auto call = weak.lock()) static_cast<StreamingCall&>(*call).check_for_stall();
    });
  }

  void check_for_stall() {
    update([&] {
      if (write_deadline_ && *write_deadline_ <= Clock::now()) {
        context.TryCancel();
      } else {
        stall_alarm_.reset();
      }
    });
  }

  std::chrono::milliseconds stall_limit_;
  v1::GenerateResponse message_;
  std::optional<Clock::time_point> write_deadline_;  // Set while message_ is being written.
  std::optional<grpc::Alarm> stall_alarm_;
};

class RefusedStream final : public AnswerStream {
 public:
  explicit RefusedStream(const grpc::Status& status) { Finish(status); }
  void OnDone() override { delete this; }
};

}  // namespace

grpc::Status status_of(const RequestError& error) {
  constexpr grpc::StatusCode kCodes[] = {grpc::INVALID_ARGUMENT,   grpc::UNAUTHENTICATED,
                                         grpc::RESOURCE_EXHAUSTED, grpc::DEADLINE_EXCEEDED,
                                         grpc::UNAVAILABLE,        grpc::INTERNAL};
  std::string start = error.message.substr(0, kMaxStatusBytes);
  return {kCodes[static_cast<int>(error.kind)], take_text(start)};
}

std::optional<RequestError> check_key(const grpc::CallbackServerContext& context,
                                      const Frontend& frontend) {
  return frontend.check_key(metadata_of(context, "authorization"));
}

grpc::ServerUnaryReactor* start_unary_call(Frontend& frontend, const v1::GenerateRequest& request,
                                           grpc::CallbackServerContext& context,
                                           v1::GenerateResponse& response) {
  return std::make_shared<UnaryCall>(frontend, request, context, response)->start(Delivery::kWhole);
}

AnswerStream* start_streaming_call(Frontend& frontend, const v1::GenerateRequest& request,
                                   grpc::CallbackServerContext& context,
                                   std::chrono::milliseconds stall_limit) {
  return std::make_shared<StreamingCall>(frontend, request, context, stall_limit)
      ->start(Delivery::kStream);
}

AnswerStream* refuse_streaming_call(const grpc::Status& status) {
  return new RefusedStream(status);
}

}  // namespace weft
