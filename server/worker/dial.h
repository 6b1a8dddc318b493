// How a worker reaches its front-end.
#pragma once

#include <memory>
#include <optional>
#include <stdexcept>
#include <string>

#include "weft/client/tls.h"

namespace grpc {
class Channel;
class ClientContext;
}  // namespace grpc

namespace weft {

struct DialOptions {
  std::string address{};  // HOST:PORT. Empty is the socket from the parent, which is the front-end.
  std::string token{};
  std::optional<ClientTls> tls{};
};

class TurnedAway : public std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct Door {
  std::shared_ptr<grpc::Channel> channel;
  std::string model_folder;
  bool with_weights = true;
};

// Tries until a front-end answers, and logs each new reason why none does. Throws TurnedAway for a
// wrong token or another version.
Door knock(const DialOptions& options);

void add_token(const DialOptions& options, grpc::ClientContext& context);

}  // namespace weft
