// Text to token ids and back, as a checkpoint's tokenizer.json describes it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace weft {

class Vocabulary;
struct TokenizerStages;

struct EncodeOptions {
  // Adds what the post-processor puts around a text, such as BOS. Special tokens that are spelled
  // out in the text are recognized either way.
  bool add_special_tokens = true;
};

struct DecodeOptions {
  bool skip_special_tokens = false;
};

// Gives the ids of the `tokenizers` library. Immutable, so threads may share one; copies are cheap.
class Tokenizer {
 public:
  // Reads FOLDER/tokenizer.json. Throws std::runtime_error if it is missing or damaged, or uses a
  // component that is not supported.
  explicit Tokenizer(const std::filesystem::path& folder);

  // Throws std::invalid_argument if `text` is not UTF-8.
  std::vector<int32_t> encode(std::string_view text, EncodeOptions options = {}) const;

  // The same, but gives up as soon as there must be more than `max_tokens`.
  std::optional<std::vector<int32_t>> encode_within(size_t max_tokens, std::string_view text,
                                                    EncodeOptions options = {}) const;

  // Always valid UTF-8: bytes that form no character become U+FFFD. Ids that name no token decode
  // to nothing, since a model's output layer is often wider than its tokenizer.
  std::string decode(std::span<const int32_t> ids, DecodeOptions options = {}) const;

  // One more than the largest id.
  int32_t vocab_size() const;

  const Vocabulary& vocabulary() const;

 private:
  std::shared_ptr<const TokenizerStages> stages_;
};

}  // namespace weft
