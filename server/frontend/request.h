// A request, its answer and its errors, as every API sees them.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "weft/engine/answer/tool_call.h"
#include "weft/engine/grammar/grammar_spec.h"
#include "weft/engine/scheduler/job.h"

namespace weft {

struct Tool {
  std::string name{};
  std::string description{};
  std::string parameters_json{};  // Empty if it takes none.
  bool strict = false;
};

struct ToolChoice {
  enum class Mode : std::uint8_t { kAuto, kNone, kRequired };

  Mode mode = Mode::kAuto;
  std::vector<std::string> names{};  // Empty allows all.
  bool parallel_calls = true;
};

// Its JSON stays text until it is rendered, since that is small and of known size.
struct Chat {
  std::string messages_json{};         // A list in OpenAI's form: see ChatTemplate::render.
  std::string template_kwargs_json{};  // An object, or empty.
  std::optional<bool> add_generation_prompt{};  // If unset, unless the next is true.
  bool continue_final_message = false;
  std::vector<Tool> tools{};
  ToolChoice tool_choice{};

  std::size_t bytes() const;
};

using Prompt = std::variant<std::string, std::vector<std::int64_t>, Chat>;

// What names a request in the log.
struct RequestLabel {
  std::string id{};
  const char* api = "";  // "grpc" or "http".
};

// The id that a client sent as x-request-id, if that is short and plain, or else a random one.
std::string request_id(std::string_view offered = {});

// Unchecked, as the client wrote it, in types so wide that an API has no range to check.
// proto/weft/v1/inference.proto describes the fields.
struct Request {
  std::vector<Prompt> prompts{};
  std::int64_t n = 1;  // Choice c of prompt p has the index p * n + c.

  std::optional<double> temperature{};
  std::optional<std::int64_t> top_k{};
  std::optional<double> top_p{};
  std::optional<double> min_p{};
  std::optional<double> repetition_penalty{};
  double presence_penalty = 0;
  double frequency_penalty = 0;
  std::vector<std::pair<std::int64_t, double>> logit_bias{};
  std::optional<std::uint64_t> seed{};

  std::optional<std::int64_t> logprobs{};  // The number of alternatives.
  bool echo = false;                       // Each choice starts with its prompt's text and tokens.

  std::optional<std::int64_t> max_tokens{};  // May be 0 with echo.
  std::int64_t min_tokens = 0;
  std::vector<std::string> stop{};
  std::vector<std::int64_t> stop_token_ids{};
  bool ignore_eos = false;
  // An API sets only its format, and the front-end adds what a chat's tools and reasoning need.
  std::optional<GrammarSpec> grammar{};

  std::string cache_salt{};
  RequestLabel label{};
  // The client's own. The server's --request-timeout applies as well.
  std::optional<std::chrono::steady_clock::time_point> deadline{};
};

// ServedModel gives a token's bytes and text.
struct AnswerToken {
  TokenId id = 0;
  // An echoed token has one only if the request asked for logprobs, and the first never has.
  std::optional<float> logprob{};
  std::vector<TokenLogprob> top{};  // Best first. The token itself need not be among them.
  int text_offset = 0;              // The characters (code points) of its choice before it.
};

// A stretch of one choice.
struct Delta {
  int index = 0;
  std::string text{};  // Valid UTF-8. It can lag behind the tokens, and so be empty.
  std::vector<AnswerToken> tokens{};
  std::optional<FinishReason> finish{};
  std::string reasoning{};
  std::vector<ToolCall> calls{};
  bool awaits_results = false;  // It has stopped, with calls that are all whole.
};

// Of all choices. A prompt counts once, whatever n is.
struct Usage {
  int prompt_tokens = 0;
  int completion_tokens = 0;
  int cached_tokens = 0;     // Those of the prompt tokens that the prefix cache supplied.
  int reasoning_tokens = 0;  // Those of the completion tokens.
};

struct RequestError {
  enum class Kind : std::uint8_t {
    kInvalid,          // 400, INVALID_ARGUMENT
    kUnauthenticated,  // 401, UNAUTHENTICATED
    kOverloaded,       // 429, RESOURCE_EXHAUSTED
    kDeadline,         // 504, DEADLINE_EXCEEDED
    kUnavailable,      // 503, UNAVAILABLE
    kInternal,         // 500, INTERNAL
  };

  Kind kind = Kind::kInternal;
  std::string message{};  // May quote the request, so it is never logged.
  std::string field{};    // The one at fault, if known, as OpenAI spells it.

  // std::invalid_argument is the client's fault.
  static RequestError from(const std::exception& error);
};

// The client's fault, in one field.
class InvalidField : public std::invalid_argument {
 public:
  InvalidField(std::string_view field, const std::string& message)
      : std::invalid_argument(message), field_(field) {}

  const std::string& field() const { return field_; }

 private:
  std::string field_;
};

struct TokenizeRequest {
  std::variant<std::string, Chat> input{};
  // If unset, true for a text and false for a chat, whose template spells them out.
  std::optional<bool> add_special_tokens{};
};

}  // namespace weft
