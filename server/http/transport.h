// An HTTP/1.1 server that runs all of its connections on one thread.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "weft/server/common/tls.h"
#include "weft/server/http/exchange.h"
#include "weft/server/http/limits.h"

namespace weft::http {

class Transport {
 public:
  // Serves at once. Throws as listen_on() does.
  Transport(const std::string& host, int port, const Limits& limits, Handler& handler,
            const std::optional<ServerTls>& tls = {});
  ~Transport();

  // HOST:PORT.
  const std::string& address() const { return address_; }

  // Gives open responses a moment to end, and abandons the rest. The handler is not called again.
  void shut_down();

 private:
  class Loop;

  std::string address_;
  std::unique_ptr<Loop> loop_;
};

}  // namespace weft::http
