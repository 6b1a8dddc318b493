// Reads tokenizer.json into the stages that a text passes through.
#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

#include "weft/engine/text/added_tokens.h"
#include "weft/engine/text/bpe.h"
#include "weft/engine/text/normalizer.h"
#include "weft/engine/text/pre_tokenizer.h"
#include "weft/engine/text/vocabulary.h"

namespace weft {

// The special tokens that go around a text.
struct TokenFrame {
  std::vector<int32_t> before;
  std::vector<int32_t> after;
};

// In the order in which they apply.
struct TokenizerStages {
  AddedTokens raw_tokens;
  Normalizer normalizer;
  AddedTokens normalized_tokens;
  PreTokenizer pre_tokenizer;
  Bpe model;
  TokenFrame frame;
  Vocabulary vocabulary;
};

TokenizerStages read_tokenizer_json(const std::filesystem::path& file);

}  // namespace weft
