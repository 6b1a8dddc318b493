// Turns tokens into text one at a time, at constant cost per token.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "weft/engine/text/tokenizer.h"

namespace weft {

// Every result is valid UTF-8, and the results joined are the text of all tokens.
class StreamDecoder {
 public:
  // The text continues `prompt`, so it keeps a leading space that the tokenizer would drop at the
  // start of a text.
  StreamDecoder(Tokenizer tokenizer, std::span<const int32_t> prompt,
                DecodeOptions options = {.skip_special_tokens = true});

  // The text that `id` completes. The start of a character waits for its remaining bytes.
  std::string push(int32_t id);

  // Ends the text: a character that is still incomplete becomes U+FFFD.
  std::string finish();

 private:
  Tokenizer tokenizer_;
  DecodeOptions options_;
  bool at_start_ = true;
  std::string pending_;
};

}  // namespace weft
