// A request and its answer, as every API sees them.
#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <variant>
#include <vector>

#include "weft/engine/scheduler/scheduler.h"

namespace weft {

// Unchecked, as the client wrote it. proto/weft/v1/inference.proto describes the fields.
struct Request {
  std::variant<std::string, std::vector<std::int64_t>> prompt{};
  std::optional<float> temperature{};
  std::optional<int> top_k{};
  std::optional<float> top_p{};
  std::optional<std::uint64_t> seed{};
  std::optional<int> logprobs{};
  std::optional<int> max_tokens{};
  std::vector<std::string> stop{};
  std::vector<std::int64_t> stop_token_ids{};
  bool ignore_eos = false;
};

struct Finish {
  FinishReason reason = FinishReason::kStop;
  int prompt_tokens = 0;
  int completion_tokens = 0;
};

// A stretch of an answer.
struct Delta {
  std::string text{};
  std::vector<SampledToken> tokens{};
  std::optional<Finish> finish{};

  void append(Delta later) {
    text += later.text;
    for (SampledToken& token : later.tokens) tokens.push_back(std::move(token));
    finish = later.finish;
  }
};

struct RequestError {
  enum class Kind : std::uint8_t { kInvalid, kUnavailable, kInternal };

  Kind kind = Kind::kInternal;
  std::string message{};

  // std::invalid_argument is the client's fault.
  static RequestError from(const std::exception& error) {
    const bool invalid = dynamic_cast<const std::invalid_argument*>(&error) != nullptr;
    return {invalid ? Kind::kInvalid : Kind::kInternal, error.what()};
  }
};

// Takes one answer: deltas, up to one with a finish or up to an error. Calls come one at a time, on
// a thread that serves all requests, so they must not block.
class AnswerSink {
 public:
  virtual ~AnswerSink() = default;
  virtual void on_delta(Delta delta) = 0;
  virtual void on_error(const RequestError& error) = 0;
};

}  // namespace weft
