#include "weft/server/rpc/generate_calls.h"

#include <grpcpp/alarm.h>

#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>
#include <utility>

#include "weft/server/rpc/api_messages.h"

namespace weft {
namespace {

// Gathers an answer's deltas until the reactor takes them. gRPC and the front-end each own the call
// for as long as they may call it.
template <typename Reactor>
class Call : public Reactor, public AnswerSink {
 public:
  static Reactor* start(const std::shared_ptr<Call>& call, Frontend& frontend,
                        const v1::GenerateRequest& request) {
    call->self_ = call;
    call->with_logprobs_ = request.has_logprobs();
    frontend.generate(from_api(request), call, call->cancel_.get_token());
    return call.get();
  }

  void on_delta(Delta delta) final {
    update([&] {
      if (delta.finish && !outcome) outcome = grpc::Status::OK;
      backlog_.append(std::move(delta));
    });
  }

  void on_error(const RequestError& error) final {
    update([&] { outcome = status_of(error); });
  }

  void OnCancel() final {
    cancel_.request_stop();
    update([&] { outcome = grpc::Status::CANCELLED; });
  }

  void OnDone() final {
    cancel_.request_stop();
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

  bool has_backlog() const { return !backlog_.tokens.empty(); }
  v1::GenerateResponse take_backlog() {
    return to_api(std::exchange(backlog_, {}), with_logprobs_);
  }

  void finish() {
    finished_ = true;
    this->Finish(*outcome);
  }

  std::optional<grpc::Status> outcome;  // Set once no more deltas will come.

 private:
  std::shared_ptr<Call> self_;
  std::stop_source cancel_;
  bool with_logprobs_ = false;
  std::mutex mutex_;
  Delta backlog_;
  bool finished_ = false;
};

class UnaryCall final : public Call<grpc::ServerUnaryReactor> {
 public:
  explicit UnaryCall(v1::GenerateResponse& response) : response_(response) {}

 private:
  void advance() override {
    if (!outcome) return;
    if (outcome->ok()) response_ = take_backlog();
    finish();
  }

  v1::GenerateResponse& response_;
};

// One message is written at a time, and the next holds all that came meanwhile. So a slow reader
// costs no more memory than a unary call, and holds no slot or block for longer than a fast one.
class StreamingCall final : public Call<AnswerStream>,
                            public std::enable_shared_from_this<StreamingCall> {
 public:
  StreamingCall(grpc::CallbackServerContext& context, std::chrono::milliseconds stall_limit)
      : context_(context), stall_limit_(stall_limit) {}

  void OnWriteDone(bool ok) override {
    update([&] {
      write_deadline_.reset();
      if (ok) return;
      outcome = grpc::Status::CANCELLED;
      finish();
    });
  }

 private:
  using Clock = std::chrono::system_clock;  // The one that grpc::Alarm takes.

  void advance() override {
    if (!write_deadline_ && has_backlog()) {
      message_ = take_backlog();
      write_deadline_ = Clock::now() + stall_limit_;
      StartWrite(&message_);
    }
    if (write_deadline_) {
      if (!stall_alarm_) set_stall_alarm();
    } else if (outcome) {
      finish();
    }
  }

  // Set for one write and left to run out, which is far cheaper than an alarm for each.
  void set_stall_alarm() {
    stall_alarm_.emplace().Set(*write_deadline_, [weak = weak_from_this()](bool /*expired*/) {
      if (const auto call = weak.lock()) call->check_for_stall();
    });
  }

  void check_for_stall() {
    update([&] {
      if (write_deadline_ && *write_deadline_ <= Clock::now()) {
        context_.TryCancel();
      } else {
        stall_alarm_.reset();
      }
    });
  }

  grpc::CallbackServerContext& context_;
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
  using enum RequestError::Kind;
  if (error.kind == kInvalid) return {grpc::INVALID_ARGUMENT, error.message};
  return {error.kind == kUnavailable ? grpc::UNAVAILABLE : grpc::INTERNAL, error.message};
}

grpc::ServerUnaryReactor* start_unary_call(Frontend& frontend, const v1::GenerateRequest& request,
                                           v1::GenerateResponse& response) {
  return UnaryCall::start(std::make_shared<UnaryCall>(response), frontend, request);
}

AnswerStream* start_streaming_call(Frontend& frontend, const v1::GenerateRequest& request,
                                   grpc::CallbackServerContext& context,
                                   std::chrono::milliseconds stall_limit) {
  return StreamingCall::start(std::make_shared<StreamingCall>(context, stall_limit), frontend,
                              request);
}

AnswerStream* refuse_streaming_call(const grpc::Status& status) {
  return new RefusedStream(status);
}

}  // namespace weft
