// The public HTTP server: OpenAI's routes, health and metrics.
#pragma once

#include <string>

#include "weft/server/http/routes.h"
#include "weft/server/http/transport.h"

namespace weft {

struct HttpOptions {
  std::string host = "127.0.0.1";
  int port = 8000;  // 0 picks a free one.
  http::Limits limits{};
  std::optional<ServerTls> tls{};
};

class HttpServer {
 public:
  // Listens at once, and answers that it is not ready. Throws if the port cannot be had.
  explicit HttpServer(const HttpOptions& options)
      : transport_(options.host, options.port, options.limits, routes_, options.tls) {}

  // HOST:PORT.
  const std::string& address() const { return transport_.address(); }

  // Serves requests from now on. The front-end must last until shut_down() has returned.
  void open(Frontend& frontend) { routes_.set_frontend(&frontend); }
  // Reports ill health and refuses new requests.
  void close() { routes_.set_frontend(nullptr); }
  // Closes, gives open responses a moment to send their last bytes, and cancels the rest.
  void shut_down() {
    close();
    transport_.shut_down();
    routes_.shut_down();
  }

 private:
  http::Routes routes_;
  http::Transport transport_;
};

}  // namespace weft
