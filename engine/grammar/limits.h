// What a grammar may cost, and how one is refused. docs/structured-output.md lists these limits.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <stdexcept>
#include <string>
#include <string_view>

namespace weft::grammar {

inline constexpr int kUnbounded = std::numeric_limits<int>::max();

inline constexpr std::size_t kMaxSpecBytes = 1 << 20;
inline constexpr int kMaxDepth = 64;      // Of JSON, of a chain of $ref, and of a regex's groups.
inline constexpr int kMaxMembers = 2048;  // Of one object in a schema.
inline constexpr int kMaxSubschemas = 10'000;
inline constexpr std::size_t kMaxRegexBytes = 16 << 10;
inline constexpr int kMaxAutomatonStates = 8192;
inline constexpr std::size_t kMaxMarkerBytes = 1024;

// xgrammar cannot be interrupted, so these three bound its time beforehand. It works out a mask for
// each state of the grammar, and keeps a byte for each state in each rule that a matcher enters.
inline constexpr int kMaxStates = 64'000;
inline constexpr std::int64_t kMaxStatesTimesRules = 100'000'000;
// A state that most tokens can follow takes one scan of the vocabulary.
inline constexpr double kMaxScans = 200;

inline constexpr std::size_t kMaskCacheBytes = 64 << 20;

// Callers put the place in front of the message.
class Refusal : public std::invalid_argument {
 public:
  using std::invalid_argument::invalid_argument;
};

// Bounds the time and the memory of a translation, whose parts can multiply.
class Effort {
 public:
  // A unit is about a small allocation.
  void spend(std::size_t units) {
    left_ -= static_cast<std::int64_t>(units) + 1;
    if (left_ < 0) throw Refusal("it is too complex: its parts combine in too many ways");
  }

 private:
  std::int64_t left_ = 4'000'000;
};

// The start of a client's UTF-8, for a message.
inline std::string excerpt(std::string_view text) {
  std::size_t size = 48;
  if (text.size() <= size) return std::string(text);
  while (size > 0 && (text[size] & 0xC0) == 0x80) --size;
  return std::string(text.substr(0, size)) + "...";
}

}  // namespace weft::grammar
