// From a client's text, ids or chat to the tokens that the model reads. Everything here takes as
// long as its input is, and throws std::invalid_argument.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "weft/server/frontend/json.h"
#include "weft/server/frontend/request.h"
#include "weft/server/frontend/served_model.h"

namespace weft {

struct EncodedPrompt {
  std::vector<TokenId> tokens{};
  std::optional<std::string> text{};  // What they were made from.
};

// The object that `json` is, or an empty one. `field` names it in an error.
Json template_variables(std::string_view field, std::string_view json);

// It spells out the special tokens, so none are to be added.
std::string render_chat(const Chat& chat, const ServedModel& model);

// Refuses one that leaves no room for an answer, if one is wanted.
EncodedPrompt encode_prompt(const Prompt& prompt, bool wants_answer, const ServedModel& model);

}  // namespace weft
