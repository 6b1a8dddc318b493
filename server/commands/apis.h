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
  Apis(ApiOptions options, std::optional<int> http_port) : has_tls_(options.tls.has_value()) {
    const ConnectionLimits limits = make_room_for_connections();
    options.connections = limits.grpc;
    grpc_.emplace(options);
    if (!http_port) return;
    http_.emplace(HttpOptions{options.host, *http_port, {.connections = limits.http}, options.tls});
  }

  const std::string& grpc_address() const { return grpc_->address(); }
  std::string addresses() const {
    const char* between = has_tls_ ? " (gRPC with TLS) and https://" : " (gRPC) and http://";
    return grpc_address() + (http_ ? between + http_->address() : "");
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
  bool has_tls_;
  std::optional<ApiServer> grpc_;
  std::optional<HttpServer> http_;
};

}  // namespace weft
