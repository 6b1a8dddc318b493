#include "weft/client/client.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>
#include <utf8proc.h>

#include <algorithm>
#include <string_view>
#include <utility>

#include "weft/client/address.h"
#include "weft/v1/inference.grpc.pb.h"

namespace weft {
namespace {

// Protobuf would send such text, and the server would fail to parse it without saying why.
void require_text(std::string_view text, const std::string& what) {
  while (!text.empty()) {
    int32_t code_point = 0;
    const auto length = utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()),
                                         std::ssize(text), &code_point);
    if (length < 0) throw std::invalid_argument(what + " is not valid UTF-8");
    text.remove_prefix(length);
  }
}

void require_text(const v1::GenerateRequest& request) {
  require_text(request.text(), "the prompt");
  for (const std::string& stop : request.stopping().stop()) require_text(stop, "a stop string");
}

std::shared_ptr<grpc::Channel> open_channel(const std::string& address) {
  grpc::ChannelArguments arguments;
  // A long answer with log-probabilities exceeds the default of 4 MiB.
  arguments.SetMaxReceiveMessageSize(-1);
  // Otherwise a new client would inherit the reconnection back-off of an earlier one.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  if (is_local_address(address)) arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  return grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments);
}

// The context of one call. Destroying it cancels the call, if that is unfinished.
class CallContext {
 public:
  explicit CallContext(const CallOptions& options)
      : on_stop_(options.stop_token, [this] { context_.TryCancel(); }) {
    if (!options.timeout) return;
    // gRPC would still send the call, and let a quick answer beat its timer.
    if (options.timeout->count() <= 0)
      throw RpcError(grpc::DEADLINE_EXCEEDED, "the timeout leaves no time for the call");
    // Much more would overflow the clock.
    constexpr std::chrono::milliseconds kLongest = std::chrono::years(100);
    context_.set_deadline(std::chrono::system_clock::now() + std::min(*options.timeout, kLongest));
  }

  grpc::ClientContext* get() { return &context_; }

 private:
  grpc::ClientContext context_;
  std::stop_callback<std::function<void()>> on_stop_;
};

}  // namespace

struct Client::Connection {
  explicit Connection(std::string server)
      : address(std::move(server)), channel(open_channel(address)), stub(channel) {}

  void check(const grpc::Status& status) const {
    if (status.ok()) return;
    std::string message = status.error_message();
    if (status.error_code() == grpc::UNIMPLEMENTED) {
      message = "the server at " + address + " does not offer this call of weft.v1.Inference";
    } else if (status.error_code() == grpc::UNAVAILABLE &&
               channel->GetState(false) != GRPC_CHANNEL_READY) {
      message = "cannot reach a server at " + address + ": " + message +
                "\n  check the address, and that `weft serve` is running there";
    } else if (status.error_code() == grpc::UNAVAILABLE) {
      message = "the server at " + address + " is unavailable: " + message;
    }
    throw RpcError(status.error_code(), message);
  }

  template <typename Request, typename Response>
  Response call(grpc::Status (v1::Inference::Stub::*method)(grpc::ClientContext*, const Request&,
                                                            Response*),
                const Request& request, const CallOptions& options) {
    CallContext context(options);
    Response response;
    check((stub.*method)(context.get(), request, &response));
    return response;
  }

  std::string address;
  std::shared_ptr<grpc::Channel> channel;
  v1::Inference::Stub stub;
};

Client::Client(std::string address)
    : connection_(std::make_shared<Connection>(std::move(address))) {}

v1::GenerateResponse Client::generate(const v1::GenerateRequest& request,
                                      const CallOptions& options) const {
  require_text(request);
  return connection_->call(&v1::Inference::Stub::Generate, request, options);
}

void Client::generate_stream(const v1::GenerateRequest& request, const StreamCallback& callback,
                             const CallOptions& options) const {
  require_text(request);
  CallContext context(options);
  const auto reader = connection_->stub.GenerateStream(context.get(), request);
  for (v1::GenerateResponse message; reader->Read(&message);) {
    if (!callback(message)) return;
  }
  connection_->check(reader->Finish());
}

std::vector<int32_t> Client::tokenize(const std::string& text,
                                      const TokenizeOptions& options) const {
  require_text(text, "the text");
  v1::TokenizeRequest request;
  request.set_text(text);
  request.set_add_special_tokens(options.add_special_tokens);
  const auto response = connection_->call(&v1::Inference::Stub::Tokenize, request, options.call);
  return {response.token_ids().begin(), response.token_ids().end()};
}

std::string Client::detokenize(std::span<const int32_t> ids,
                               const DetokenizeOptions& options) const {
  v1::DetokenizeRequest request;
  request.mutable_token_ids()->Add(ids.begin(), ids.end());
  request.set_skip_special_tokens(options.skip_special_tokens);
  return connection_->call(&v1::Inference::Stub::Detokenize, request, options.call).text();
}

v1::GetStatusResponse Client::status(const CallOptions& options) const {
  return connection_->call(&v1::Inference::Stub::GetStatus, v1::GetStatusRequest(), options);
}

}  // namespace weft
