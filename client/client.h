// A blocking C++ client for weft.v1.Inference.
#pragma once

#include <grpcpp/support/status_code_enum.h>

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <stop_token>
#include <string>
#include <vector>

#include "weft/client/tls.h"
#include "weft/v1/inference.pb.h"

namespace weft {

// A call that the server refused, or that did not reach it.
class RpcError : public std::runtime_error {
 public:
  RpcError(grpc::StatusCode code, const std::string& message)
      : std::runtime_error(message), code_(code) {}

  grpc::StatusCode code() const { return code_; }

 private:
  grpc::StatusCode code_;
};

// A timeout or a stop also ends the server's work on the call.
struct CallOptions {
  // For the whole call, even a stream. Past it, the call fails with DEADLINE_EXCEEDED.
  std::optional<std::chrono::milliseconds> timeout{};
  // A stop request, from any thread, fails the call with CANCELLED.
  std::stop_token stop_token{};
  // Names the request in the server's log. Printable ASCII; if empty, the server picks one.
  std::string request_id{};
};

struct TokenizeOptions {
  // If unset, as for a prompt: true for a text, and false for a chat, whose template has them.
  std::optional<bool> add_special_tokens{};
  CallOptions call{};
};

struct DetokenizeOptions {
  bool skip_special_tokens = false;
  CallOptions call{};
};

// `role` is such as "system", "user" or "assistant".
void add_message(v1::Chat& chat, std::string role, std::string content);
// The assistant's turn, with its reasoning and its tool calls.
void add_answer(v1::Chat& chat, const v1::Choice& answer);
void add_tool_result(v1::Chat& chat, const v1::ToolCall& call, std::string result);

// Adds what a stream's message holds of a choice to what came before.
void append(v1::Choice& whole, const v1::Choice& more);

// Calls throw RpcError, or std::invalid_argument for text that is not UTF-8. Threads may share one
// client, and copies share its connection.
class Client {
 public:
  // Takes each message of an answer, and returns whether it wants more.
  using StreamCallback = std::function<bool(const v1::GenerateResponse&)>;

  // HOST:PORT or unix:PATH. Connects on the first call, and never through a proxy if the address
  // is loopback or a Unix socket. `api_key` is one of the server's --api-key, if it has any.
  explicit Client(std::string address, std::string api_key = "");
  // With TLS, unless `tls` is empty.
  Client(std::string address, std::string api_key, std::optional<ClientTls> tls);

  v1::GenerateResponse generate(const v1::GenerateRequest& request,
                                const CallOptions& options = {}) const;

  // Returns after the last message. If the callback returns false or throws, the request is
  // cancelled.
  void generate_stream(const v1::GenerateRequest& request, const StreamCallback& callback,
                       const CallOptions& options = {}) const;

  std::vector<int32_t> tokenize(const std::string& text, const TokenizeOptions& options = {}) const;
  std::vector<int32_t> tokenize_chat(const v1::Chat& chat,
                                     const TokenizeOptions& options = {}) const;
  std::string detokenize(std::span<const int32_t> ids, const DetokenizeOptions& options = {}) const;
  v1::GetStatusResponse status(const CallOptions& options = {}) const;

 private:
  struct Connection;
  std::shared_ptr<Connection> connection_;
};

}  // namespace weft
