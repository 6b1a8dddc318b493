#include "weft/engine/text/utf8.h"

#include <fmt/core.h>
#include <utf8proc.h>

#include <cstdint>
#include <stdexcept>

namespace weft {
namespace {

struct Sequence {
  enum class State { kComplete, kCutOff, kIllFormed };
  State state;
  size_t length;
};

size_t length_of(uint8_t lead) {
  return lead < 0x80 ? 1 : lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
}

// The sequence that `bytes` starts with, by table 3-7 of the Unicode standard.
Sequence scan(std::string_view bytes) {
  using enum Sequence::State;
  const auto lead = static_cast<uint8_t>(bytes[0]);
  if (lead < 0x80) return {kComplete, 1};
  if (lead < 0xC2 || lead > 0xF4) return {kIllFormed, 1};

  // The second byte's range rules out overlong forms, surrogates and values past U+10FFFF.
  uint8_t low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  uint8_t high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  const size_t length = length_of(lead);
  for (size_t i = 1; i < length; ++i) {
    if (i == bytes.size()) return {kCutOff, i};
    const auto byte = static_cast<uint8_t>(bytes[i]);
    if (byte < low || byte > high) return {kIllFormed, i};
    low = 0x80;
    high = 0xBF;
  }
  return {kComplete, length};
}

}  // namespace

void require_utf8(std::string_view text, std::string_view what) {
  for (size_t at = 0; at < text.size();) {
    const auto [state, length] = scan(text.substr(at));
    if (state != Sequence::State::kComplete) {
      throw std::invalid_argument(
          fmt::format("{} is not valid UTF-8: byte 0x{:02X} at offset {} starts no character", what,
                      static_cast<uint8_t>(text[at]), at));
    }
    at += length;
  }
}

std::string_view first_char(std::string_view text) {
  return text.empty() ? text : text.substr(0, length_of(text[0]));
}

std::string_view last_char(std::string_view text) {
  if (text.empty()) return text;
  size_t start = text.size() - 1;
  while (start > 0 && (text[start] & 0xC0) == 0x80) --start;
  return text.substr(start);
}

std::string to_utf8(char32_t code_point) {
  uint8_t bytes[4];
  return {bytes, bytes + utf8proc_encode_char(static_cast<int32_t>(code_point), bytes)};
}

std::string take_text(std::string& bytes) {
  std::string text;
  std::string_view rest = bytes;
  while (!rest.empty()) {
    const auto [state, length] = scan(rest);
    if (state == Sequence::State::kCutOff) break;
    text += state == Sequence::State::kComplete ? rest.substr(0, length) : kReplacementChar;
    rest.remove_prefix(length);
  }
  bytes.erase(0, bytes.size() - rest.size());
  return text;
}

}  // namespace weft
