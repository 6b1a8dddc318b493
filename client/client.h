// A blocking C++ client for weft.v1.Inference.
#pragma once

#include <grpcpp/support/status_code_enum.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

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

// Calls throw RpcError, or std::invalid_argument for text that is not UTF-8. Threads may share one
// client, and copies share its connection.
class Client {
 public:
  // Takes each message of an answer, and returns whether it wants more.
  using StreamCallback = std::function<bool(const v1::GenerateResponse&)>;

  // HOST:PORT or unix:PATH. Connects on the first call.
  explicit Client(std::string address);

  v1::GenerateResponse generate(const v1::GenerateRequest& request) const;

  // Returns after the last message. If the callback returns false or throws, the request is
  // cancelled.
  void generate_stream(const v1::GenerateRequest& request, const StreamCallback& callback) const;

  std::vector<int32_t> tokenize(const std::string& text, bool add_special_tokens = true) const;
  std::string detokenize(std::span<const int32_t> ids, bool skip_special_tokens = false) const;
  v1::GetStatusResponse status() const;

 private:
  struct Connection;
  std::shared_ptr<Connection> connection_;
};

}  // namespace weft
