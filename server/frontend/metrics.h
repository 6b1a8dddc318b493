// What the server counts and times, and its Prometheus text. docs/metrics.md lists the names.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "weft/server/frontend/router.h"

namespace weft {

// How a request ended. With several choices, kLength means that any of them did so.
enum class Outcome : std::uint8_t {
  kStop,
  kLength,
  kCancelled,
  kInvalid,
  kUnauthenticated,
  kOverloaded,
  kDeadline,
  kUnavailable,
  kInternal,
};

std::string_view name_of(Outcome outcome);

// Any thread may call.
class Metrics {
 public:
  using Seconds = std::chrono::duration<double>;

  explicit Metrics(std::string model_name);
  ~Metrics();

  void count_request(Outcome outcome);
  void time_first_token(Seconds time);
  void time_next_token(Seconds time);
  void time_request(Seconds time);

  // `preparing` are the requests that wait, and have not reached the router.
  std::string text(const RouterStatus& router, int preparing, int max_open) const;

  std::atomic<std::int64_t> prompt_tokens = 0;
  std::atomic<std::int64_t> generation_tokens = 0;

 private:
  struct Series;

  std::string model_name_;
  std::unique_ptr<Series> series_;
};

}  // namespace weft
