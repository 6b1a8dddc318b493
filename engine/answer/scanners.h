// Find a marker, or the end of a JSON value, in a text that comes a byte at a time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace weft {

inline constexpr std::string_view kBlanks = " \t\r\n";

inline bool is_blank(char byte) {
  return kBlanks.find(byte) != std::string_view::npos;
}

inline std::string_view without_last_blanks(std::string_view text) {
  return text.substr(0, text.find_last_not_of(kBlanks) + 1);
}

// Holds back what may be the marker, and the white space before that.
class MarkerScanner {
 public:
  // The marker's first byte must not come again in it.
  explicit MarkerScanner(std::string_view marker) : marker_(marker) {}

  // Appends to `passed` what is no longer held. True at the marker's last byte; call release()
  // then.
  bool take(char byte, std::string& passed);
  // Gives what is held, and starts anew.
  std::string release();

 private:
  std::string_view marker_;
  std::size_t matched_ = 0;
  std::string held_;
};

// Follows only strings and brackets, so that a value with a small fault stays in one piece.
class ValueScanner {
 public:
  enum class Step : std::uint8_t {
    kInside,
    kLast,
    kPast,  // The byte is no part of the value: it follows a number, or starts a tag.
  };

  Step take(char byte);

 private:
  std::size_t depth_ = 0;
  bool in_string_ = false;
  bool escaped_ = false;
};

}  // namespace weft
