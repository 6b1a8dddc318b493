// What the front-end knows of the model that it serves.
#pragma once

#include <optional>
#include <string>

#include "weft/engine/text/generation_defaults.h"
#include "weft/engine/text/tokenizer.h"

namespace weft {

struct ServedModel {
  std::string name{};
  std::string family{};
  std::string dtype{};
  std::string quantization{};
  int vocab_size = 0;
  int max_model_len = 0;
  int max_logprobs = 0;
  GenerationDefaults defaults{};
  std::optional<Tokenizer> tokenizer{};  // A model with dummy weights may lack one.
};

}  // namespace weft
