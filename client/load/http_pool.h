// Many HTTP requests at once on one thread. Waiting costs nothing for each open request, so that
// thousands of streams do not blur each other's times.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "weft/client/tls.h"

namespace weft::load {

// Throws std::invalid_argument unless `url` is one for HTTP or HTTPS.
std::string host_of_url(const std::string& url);

struct HttpRequest {
  std::string url;
  std::string body{};  // JSON to post. If empty, the method is GET.
  // Takes each piece of the response's body. What it throws ends the request, as its error.
  std::function<void(long status, std::string_view bytes)> on_bytes;
  // `error` is empty if the whole response came, whatever its status.
  std::function<void(long status, const std::string& error)> on_end;
};

struct HttpPoolOptions {
  std::vector<std::string> headers{};  // Each as "Name: value".
  double timeout_s = 0;                // For a whole request; 0 is none.
  int connections = 1;                 // The most that will be open at once.
  ClientTls tls{};                     // For https.
};

// Follows no redirects, and never reaches loopback through a proxy.
class HttpPool {
 public:
  // Throws std::runtime_error if the process may not open so many connections.
  explicit HttpPool(const HttpPoolOptions& options);
  ~HttpPool();

  void send(HttpRequest request);
  // As Target::wait.
  int wait(std::chrono::steady_clock::time_point until);

 private:
  class Loop;
  std::unique_ptr<Loop> loop_;
};

}  // namespace weft::load
