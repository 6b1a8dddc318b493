#include "weft/engine/text/byte_spelling.h"

#include <fmt/core.h>

#include <array>
#include <charconv>
#include <unordered_map>

#include "weft/engine/text/utf8.h"

namespace weft {
namespace {

struct Alphabet {
  std::array<std::string, 256> char_of;
  std::unordered_map<std::string_view, char> byte_of;

  // Bytes that are printable in Latin-1 stand for themselves, and the rest take U+0100 onward.
  Alphabet() {
    char32_t spare = 0x100;
    for (char32_t byte = 0; byte < 256; ++byte) {
      const bool printable = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
      char_of[byte] = to_utf8(printable ? byte : spare++);
      byte_of[char_of[byte]] = static_cast<char>(byte);
    }
  }
};

const Alphabet& alphabet() {
  static const Alphabet instance;
  return instance;
}

}  // namespace

std::string to_byte_level(std::string_view bytes) {
  std::string token;
  for (const char byte : bytes) token += alphabet().char_of[static_cast<uint8_t>(byte)];
  return token;
}

std::optional<std::string> from_byte_level(std::string_view token) {
  std::string bytes;
  while (!token.empty()) {
    const auto found = alphabet().byte_of.find(first_char(token));
    if (found == alphabet().byte_of.end()) return std::nullopt;
    bytes += found->second;
    token.remove_prefix(found->first.size());
  }
  return bytes;
}

std::string to_byte_token(uint8_t byte) {
  return fmt::format("<0x{:02X}>", byte);
}

std::optional<uint8_t> from_byte_token(std::string_view token) {
  if (token.size() != 6 || !token.starts_with("<0x") || !token.ends_with('>')) return std::nullopt;
  uint8_t byte = 0;
  if (std::from_chars(&token[3], &token[5], byte, 16).ptr != &token[5]) return std::nullopt;
  return byte;
}

}  // namespace weft
