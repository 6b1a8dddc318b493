#include "weft/client/client.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>
#include <utf8proc.h>

#include <string_view>
#include <utility>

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
  return grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments);
}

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
                const Request& request) {
    grpc::ClientContext context;
    Response response;
    check((stub.*method)(&context, request, &response));
    return response;
  }

  std::string address;
  std::shared_ptr<grpc::Channel> channel;
  v1::Inference::Stub stub;
};

Client::Client(std::string address)
    : connection_(std::make_shared<Connection>(std::move(address))) {}

v1::GenerateResponse Client::generate(const v1::GenerateRequest& request) const {
  require_text(request);
  return connection_->call(&v1::Inference::Stub::Generate, request);
}

void Client::generate_stream(const v1::GenerateRequest& request,
                             const StreamCallback& callback) const {
  require_text(request);
  // Destroying the context of an unfinished call cancels it.
  grpc::ClientContext context;
  const auto reader = connection_->stub.GenerateStream(&context, request);
  for (v1::GenerateResponse message; reader->Read(&message);) {
    if (!callback(message)) return;
  }
  connection_->check(reader->Finish());
}

std::vector<int32_t> Client::tokenize(const std::string& text, bool add_special_tokens) const {
  require_text(text, "the text");
  v1::TokenizeRequest request;
  request.set_text(text);
  request.set_add_special_tokens(add_special_tokens);
  const auto response = connection_->call(&v1::Inference::Stub::Tokenize, request);
  return {response.token_ids().begin(), response.token_ids().end()};
}

std::string Client::detokenize(std::span<const int32_t> ids, bool skip_special_tokens) const {
  v1::DetokenizeRequest request;
  request.mutable_token_ids()->Add(ids.begin(), ids.end());
  request.set_skip_special_tokens(skip_special_tokens);
  return connection_->call(&v1::Inference::Stub::Detokenize, request).text();
}

v1::GetStatusResponse Client::status() const {
  return connection_->call(&v1::Inference::Stub::GetStatus, v1::GetStatusRequest());
}

}  // namespace weft
