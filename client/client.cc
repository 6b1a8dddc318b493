#include "weft/client/client.h"

#include <fmt/core.h>
#include <utf8proc.h>

#include <algorithm>
#include <string_view>
#include <utility>

#include "weft/client/channel.h"
#include "weft/v1/inference.grpc.pb.h"

namespace weft {
namespace {

bool is_utf8(std::string_view text) {
  while (!text.empty()) {
    int32_t code_point = 0;
    const auto length = utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()),
                                         std::ssize(text), &code_point);
    if (length < 0) return false;
    text.remove_prefix(length);
  }
  return true;
}

// Protobuf would send other bytes in a string, and the server would fail to parse the request
// without saying why.
void require_text(const google::protobuf::Message& message, const std::string& path = "") {
  using Field = google::protobuf::FieldDescriptor;
  const google::protobuf::Reflection& access = *message.GetReflection();
  std::vector<const Field*> fields;
  access.ListFields(message, &fields);
  for (const Field* field : fields) {
    if (field->type() != Field::TYPE_STRING && field->type() != Field::TYPE_MESSAGE) continue;
    const bool is_list = field->is_repeated();
    for (int i = 0; i < (is_list ? access.FieldSize(message, field) : 1); ++i) {
      const std::string name = path + field->name() + (is_list ? fmt::format("[{}]", i) : "");
      if (field->type() == Field::TYPE_MESSAGE) {
        require_text(is_list ? access.GetRepeatedMessage(message, field, i)
                             : access.GetMessage(message, field),
                     name + ".");
      } else if (!is_utf8(is_list ? access.GetRepeatedString(message, field, i)
                                  : access.GetString(message, field))) {
        throw std::invalid_argument("the request's " + name + " is not valid UTF-8");
      }
    }
  }
}

// The context of one call. Destroying it cancels the call, if that is unfinished.
class CallContext {
 public:
  CallContext(const CallOptions& options, const std::string& api_key)
      : on_stop_(options.stop_token, [this] { context_.TryCancel(); }) {
    add_metadata(context_, api_key, options.request_id);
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
  Connection(std::string server, std::string key, std::optional<ClientTls> security)
      : address(std::move(server)),
        api_key(std::move(key)),
        tls(std::move(security)),
        channel(open_channel(address, tls)),
        stub(channel) {}

  void check(const grpc::Status& status) const {
    if (status.ok()) return;
    throw RpcError(status.error_code(), explain_failure(status, *channel, address, tls));
  }

  template <typename Request, typename Response>
  Response call(grpc::Status (v1::Inference::Stub::*method)(grpc::ClientContext*, const Request&,
                                                            Response*),
                const Request& request, const CallOptions& options) {
    require_text(request);
    CallContext context(options, api_key);
    Response response;
    check((stub.*method)(context.get(), request, &response));
    return response;
  }

  std::vector<int32_t> tokenize(v1::TokenizeRequest& request, const TokenizeOptions& options) {
    if (options.add_special_tokens) request.set_add_special_tokens(*options.add_special_tokens);
    const auto response = call(&v1::Inference::Stub::Tokenize, request, options.call);
    return {response.token_ids().begin(), response.token_ids().end()};
  }

  std::string address;
  std::string api_key;
  std::optional<ClientTls> tls;
  std::shared_ptr<grpc::Channel> channel;
  v1::Inference::Stub stub;
};

void add_message(v1::Chat& chat, std::string role, std::string content) {
  v1::ChatMessage& message = *chat.add_messages();
  message.set_role(std::move(role));
  message.set_content(std::move(content));
}

void add_answer(v1::Chat& chat, const v1::Choice& answer) {
  add_message(chat, "assistant", answer.text());
  v1::ChatMessage& message = *chat.mutable_messages()->rbegin();
  message.set_reasoning(answer.reasoning());
  *message.mutable_tool_calls() = answer.tool_calls();
}

void add_tool_result(v1::Chat& chat, const v1::ToolCall& call, std::string result) {
  add_message(chat, "tool", std::move(result));
  v1::ChatMessage& message = *chat.mutable_messages()->rbegin();
  message.set_name(call.name());
  message.set_tool_call_id(call.id());
}

void append(v1::Choice& whole, const v1::Choice& more) {
  whole.set_index(more.index());
  whole.mutable_text()->append(more.text());
  whole.mutable_reasoning()->append(more.reasoning());
  whole.mutable_token_ids()->MergeFrom(more.token_ids());
  whole.mutable_logprobs()->MergeFrom(more.logprobs());
  whole.set_finish_reason(more.finish_reason());
  auto& calls = *whole.mutable_tool_calls();
  for (const v1::ToolCall& call : more.tool_calls()) {
    if (calls.empty() || calls.rbegin()->index() != call.index()) {
      *calls.Add() = call;
    } else {
      calls.rbegin()->mutable_arguments()->append(call.arguments());
    }
  }
}

Client::Client(std::string address, std::string api_key)
    : Client(std::move(address), std::move(api_key), std::nullopt) {}

Client::Client(std::string address, std::string api_key, std::optional<ClientTls> tls)
    : connection_(
          std::make_shared<Connection>(std::move(address), std::move(api_key), std::move(tls))) {}

v1::GenerateResponse Client::generate(const v1::GenerateRequest& request,
                                      const CallOptions& options) const {
  return connection_->call(&v1::Inference::Stub::Generate, request, options);
}

void Client::generate_stream(const v1::GenerateRequest& request, const StreamCallback& callback,
                             const CallOptions& options) const {
  require_text(request);
  CallContext context(options, connection_->api_key);
  const auto reader = connection_->stub.GenerateStream(context.get(), request);
  for (v1::GenerateResponse message; reader->Read(&message);) {
    if (!callback(message)) return;
  }
  connection_->check(reader->Finish());
}

std::vector<int32_t> Client::tokenize(const std::string& text,
                                      const TokenizeOptions& options) const {
  v1::TokenizeRequest request;
  request.set_text(text);
  return connection_->tokenize(request, options);
}

std::vector<int32_t> Client::tokenize_chat(const v1::Chat& chat,
                                           const TokenizeOptions& options) const {
  v1::TokenizeRequest request;
  *request.mutable_chat() = chat;
  return connection_->tokenize(request, options);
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
