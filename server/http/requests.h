// Translates the bodies of OpenAI's and vLLM's requests. Only names and types are checked here: the
// front-end checks the values, for every API alike.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "weft/server/frontend/request.h"
#include "weft/server/frontend/served_model.h"

namespace weft::http {

enum class Dialect : std::uint8_t { kCompletion, kChat };

// How a client wants its answer written.
struct AnswerForm {
  Dialect dialect = Dialect::kCompletion;
  bool stream = false;
  bool include_usage = false;
  bool logprobs = false;
  bool says_max_completion_tokens = false;

  // This request's name for a field that the front-end finds fault with.
  std::string spelling_of(const std::string& field) const;
};

struct GenerationBody {
  Request request{};
  AnswerForm form{};
};

class UnknownModel : public InvalidField {
 public:
  UnknownModel(std::string_view wanted, std::string_view served);
};

// These throw std::invalid_argument, such as UnknownModel.
GenerationBody read_generation(Dialect dialect, std::string_view body, const ServedModel& model);
TokenizeRequest read_tokenize(std::string_view body, const ServedModel& model);
std::vector<std::int64_t> read_detokenize(std::string_view body, const ServedModel& model);

}  // namespace weft::http
