// The public faces of one server: gRPC and, if it has a port for that, HTTP.
#pragma once

#include <optional>
#include <string>

#include "weft/server/http/http_server.h"
#include "weft/server/rpc/api_server.h"

namespace weft {

// Its methods are those of ApiServer and HttpServer, for both.
class Apis {
 public:
  Apis(ApiOptions options, std::optional<int> http_port) {
    const ConnectionLimits limits = make_room_for_connections();
    options.connections = limits.grpc;
    grpc_.emplace(options);
    if (!http_port) return;
    http_.emplace(HttpOptions{options.host, *http_port, {.connections = limits.http}});
  }

  const std::string& grpc_address() const { return grpc_->address(); }
  std::string addresses() const {
    return grpc_address() + (http_ ? " (gRPC) and http://" + http_->address() : "");
  }

  void open(Frontend& frontend) {
    grpc_->open(frontend);
    if (http_) http_->open(frontend);
  }
  // HTTP asks the front-end at each probe.
  void report_health(bool serving) { grpc_->report_health(serving); }
  void close() {
    grpc_->close();
    if (http_) http_->close();
  }
  void shut_down() {
    grpc_->shut_down();
    if (http_) http_->shut_down();
  }

 private:
  std::optional<ApiServer> grpc_;
  std::optional<HttpServer> http_;
};

}  // namespace weft
