// The two ways in which a vocabulary of strings spells raw bytes.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace weft {

// GPT-2's: one printable character for each byte, such as Ġ for a space.
std::string to_byte_level(std::string_view bytes);
// Nothing if `token` has a character that stands for no byte.
std::optional<std::string> from_byte_level(std::string_view token);

// SentencePiece's: a token such as <0x0A> for each byte.
std::string to_byte_token(uint8_t byte);
std::optional<uint8_t> from_byte_token(std::string_view token);

}  // namespace weft
