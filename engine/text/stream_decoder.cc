#include "weft/engine/text/stream_decoder.h"

#include <utility>

#include "weft/engine/text/utf8.h"
#include "weft/engine/text/vocabulary.h"

namespace weft {

StreamDecoder::StreamDecoder(Tokenizer tokenizer, std::span<const int32_t> prompt,
                             DecodeOptions options)
    : tokenizer_(std::move(tokenizer)), options_(options) {
  for (const int32_t id : prompt) push(id);
}

std::string StreamDecoder::push(int32_t id) {
  const Vocabulary::Token* token = tokenizer_.vocabulary().find(id);
  if (token == nullptr || (token->special && options_.skip_special_tokens)) return {};
  pending_ += std::exchange(at_start_, false) ? token->opening_bytes : token->bytes;
  return take_text(pending_);
}

std::string StreamDecoder::finish() {
  return std::string(std::exchange(pending_, {}).empty() ? "" : kReplacementChar);
}

}  // namespace weft
