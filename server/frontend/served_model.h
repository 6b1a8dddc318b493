// What the front-end knows of the model that it serves.
#pragma once

#include <ctime>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "weft/engine/step/step.h"
#include "weft/engine/text/chat_template.h"
#include "weft/engine/text/generation_defaults.h"
#include "weft/engine/text/tokenizer.h"
#include "weft/server/frontend/chat_format.h"

namespace weft {

struct ServedModel {
  std::string name{};
  std::vector<std::string> aliases{};  // Further names that a request may give.
  std::string family{};
  std::string dtype{};
  std::vector<std::string> schemes{};
  std::string quantization{};
  std::string kv_cache_dtype{};
  std::time_t loaded_at = std::time(nullptr);
  int vocab_size = 0;
  int max_model_len = 0;
  int max_logprobs = 0;
  bool deterministic = false;
  GenerationDefaults defaults{};
  // A model with dummy weights may lack these two.
  std::optional<Tokenizer> tokenizer{};
  std::optional<ChatTemplate> chat_template{};
  ChatFormat chat_format{};

  bool is_named(std::string_view wanted) const;
  // They may start or end inside a character. Empty for an id that the tokenizer lacks.
  std::string_view token_bytes(TokenId id) const;
  // The same as valid UTF-8, with U+FFFD for a part of a character.
  std::string token_text(TokenId id) const;
};

}  // namespace weft
