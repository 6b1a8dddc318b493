// The public gRPC server: weft.v1.Inference, health and reflection.
#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>

#include "weft/server/common/tls.h"
#include "weft/server/frontend/frontend.h"
#include "weft/server/rpc/acceptor.h"

namespace grpc {
class Server;
}

namespace weft {

struct ApiOptions {
  std::string host = "127.0.0.1";
  int port = 50051;  // 0 picks a free one.
  // A stream whose client takes no message for this long is cancelled.
  std::chrono::milliseconds stall_limit = kStallLimit;
  std::size_t connections = ConnectionLimits().grpc;
  std::optional<ServerTls> tls{};
};

class ApiServer {
 public:
  // Listens at once, and answers that it is not ready. Throws if the port cannot be had.
  explicit ApiServer(const ApiOptions& options);
  ~ApiServer();

  // HOST:PORT.
  const std::string& address() const { return address_; }

  // Serves requests from now on. The front-end must last until shut_down() has returned.
  void open(Frontend& frontend);
  // Reports ill health and refuses new requests.
  void close();
  // Changes only what the health service says.
  void report_health(bool serving);
  // Closes, gives open calls a moment to send their last message, and cancels the rest.
  void shut_down();

 private:
  class Service;

  void set_frontend(Frontend* frontend);

  std::unique_ptr<Service> service_;
  std::unique_ptr<grpc::Server> server_;
  std::optional<Acceptor> acceptor_;
  std::string address_;
};

}  // namespace weft
