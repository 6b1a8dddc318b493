// A server under load, behind any protocol. One thread drives all of its open requests.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "weft/client/load/workload.h"
#include "weft/client/tls.h"

namespace weft::load {

using Clock = std::chrono::steady_clock;

struct RequestOptions {
  std::string model{};  // If empty, the server's first.
  std::string api_key{};
  std::optional<ClientTls> tls{};
  double temperature = 0;
  bool ignore_eos = true;
  std::string json_schema{};  // For every answer, unless empty.
  double timeout_s = 3600;    // 0 is none.
};

struct TokenCounts {
  int64_t input = 0;
  int64_t cached = 0;  // Of the input.
  int64_t output = 0;
};

// What became of one request.
struct Outcome {
  Clock::time_point sent{};
  std::vector<Clock::time_point> arrivals{};    // Of each message with tokens.
  std::optional<Clock::time_point> finished{};  // When the server said that the answer is whole.
  std::optional<TokenCounts> usage{};           // By the server's count.
  std::string error{};

  bool failed() const { return !error.empty(); }
};

class Target {
 public:
  virtual ~Target() = default;

  virtual std::string address() const = 0;
  virtual std::string model() const = 0;

  // Later calls of wait() fill `outcome` in.
  virtual void send(const PlannedRequest& request, Outcome& outcome) = 0;
  // Takes what has come, and waits until `until` only if nothing has. Returns how many requests
  // ended.
  virtual int wait(Clock::time_point until) = 0;
};

}  // namespace weft::load
