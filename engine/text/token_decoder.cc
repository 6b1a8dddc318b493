#include "weft/engine/text/token_decoder.h"

#include <utility>

#include "weft/engine/text/byte_spelling.h"

namespace weft {
namespace {

// A decoder that does the same wherever the token stands.
TokenDecoder anywhere(std::function<std::string(const std::string&)> decode) {
  return [decode = std::move(decode)](Vocabulary::Token& token) {
    const bool same = token.opening_bytes == token.bytes;
    token.bytes = decode(token.bytes);
    token.opening_bytes = same ? token.bytes : decode(token.opening_bytes);
  };
}

}  // namespace

TokenDecoder byte_level_decoder() {
  // Added tokens are plain text, which may lie outside the alphabet.
  return anywhere([](const std::string& token) { return from_byte_level(token).value_or(token); });
}

TokenDecoder byte_fallback_decoder() {
  return anywhere([](const std::string& token) {
    const auto byte = from_byte_token(token);
    return byte ? std::string(1, static_cast<char>(*byte)) : token;
  });
}

TokenDecoder replace_decoder(Pattern pattern, std::string replacement) {
  return anywhere([pattern = std::move(pattern),
                   replacement = std::move(replacement)](const std::string& token) {
    return pattern.replace_all(token, replacement);
  });
}

TokenDecoder metaspace_decoder(const MetaspaceOptions& options) {
  const bool prepended = options.prepend != MetaspaceOptions::Prepend::kNever;
  return [prepended, mark = Pattern::literal(options.replacement)](Vocabulary::Token& token) {
    token.bytes = mark.replace_all(token.bytes, " ");
    token.opening_bytes = mark.replace_all(token.opening_bytes, prepended ? "" : " ");
  };
}

TokenDecoder strip_decoder(std::string prefix) {
  return [prefix = std::move(prefix)](Vocabulary::Token& token) {
    if (token.opening_bytes.starts_with(prefix)) token.opening_bytes.erase(0, prefix.size());
  };
}

}  // namespace weft
