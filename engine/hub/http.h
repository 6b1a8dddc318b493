// HTTP requests to the hub and to the hosts that it redirects to.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <stdexcept>
#include <string>
#include <string_view>

#include "weft/engine/hub/settings.h"

namespace weft::hub {

// A failure that may pass: no connection, a broken one, or an overloaded server.
class Unreachable : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

struct Response {
  long status = 0;
  // Names in lower case. The hub's own "x-" headers last through redirects.
  std::map<std::string, std::string> headers{};

  bool ok() const { return status >= 200 && status < 300; }
  bool redirects() const { return status >= 300 && status < 400; }
  // Empty if absent.
  std::string header(const std::string& name) const;
};

struct Request {
  std::string url;
  std::chrono::seconds timeout;  // For silence, not for the whole transfer.
  uint64_t from_byte = 0;
  // Takes the body of a successful response, and may throw. Without it, the method is HEAD.
  std::function<void(const Response&, std::string_view)> on_body{};
};

// Follows redirects, and sends the token only to the endpoint's own scheme, host and port. A HEAD
// ends at a redirect that already describes the file. Throws Unreachable.
Response send(const Request& request, const Settings& settings);

// Percent-encodes all but unreserved characters and those in `keep`.
std::string url_escape(std::string_view text, std::string_view keep = "");

}  // namespace weft::hub
