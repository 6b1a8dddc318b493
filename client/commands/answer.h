// What `weft generate` and `weft chat` share: an answer's settings, and its printing.
#pragma once

#include <cstdint>
#include <iosfwd>
#include <optional>
#include <string>
#include <vector>

namespace weft {

class Client;

namespace v1 {
class Choice;
class GenerateRequest;
}  // namespace v1

// What is unset is left to the server.
struct AnswerOptions {
  std::optional<int32_t> max_tokens{};
  int32_t min_tokens = 0;
  std::optional<float> temperature{};
  std::optional<int32_t> top_k{};
  std::optional<float> top_p{};
  std::optional<float> min_p{};
  std::optional<float> repetition_penalty{};
  float presence_penalty = 0;
  float frequency_penalty = 0;
  std::optional<uint64_t> seed{};
  std::vector<std::string> stop{};
  bool ignore_eos = false;
  std::optional<std::string> json_schema{};
  std::optional<std::string> regex{};
};

// It lacks only its prompt.
v1::GenerateRequest request_with(const AnswerOptions& options);

// Writes the new text as it arrives and ends its last line. Any reasoning goes to `aside`.
v1::Choice print_answer(const Client& client, const v1::GenerateRequest& request, std::ostream& out,
                        std::ostream* aside = nullptr);

}  // namespace weft
