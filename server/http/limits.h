// What HTTP clients may take of the server. docs/http.md states these values.
#pragma once

#include <chrono>
#include <cstddef>

#include "weft/server/common/listener.h"
#include "weft/server/frontend/limits.h"

namespace weft::http {

struct Limits {
  std::size_t header_bytes = 32 << 10;
  std::size_t body_bytes = kMaxRequestBytes;
  // Of all requests together. Each body's first `free_body_bytes` are not counted, so that a crowd
  // of uploads does not shut ordinary requests out.
  std::size_t buffered_body_bytes = 256 << 20;
  std::size_t free_body_bytes = 64 << 10;
  std::size_t connections = ConnectionLimits().http;

  // Longer than the minute for which balancers keep a connection, so that they close it first.
  std::chrono::milliseconds idle = std::chrono::seconds(75);
  // From a request's first byte to its last. Each `upload_bytes_per_s` of its body add a second.
  std::chrono::milliseconds request = std::chrono::seconds(30);
  std::size_t upload_bytes_per_s = 64 << 10;
  // For a client to take any of the bytes that wait for it.
  std::chrono::milliseconds stall = kStallLimit;
};

}  // namespace weft::http
