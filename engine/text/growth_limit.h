// A few lines of tokenizer.json can multiply a text without end, so its stages count their output.
#pragma once

#include <cstddef>
#include <stdexcept>
#include <string>

namespace weft {

class GrowthLimit {
 public:
  explicit GrowthLimit(size_t original_bytes) : room_(kFactor * original_bytes + kSlackBytes) {}

  // Throws std::invalid_argument once the sum is too much for the original.
  void add(size_t bytes) {
    if (bytes > room_) {
      throw std::invalid_argument("the tokenizer's rules make a text more than " +
                                  std::to_string(kFactor) + " times as long");
    }
    room_ -= bytes;
  }

 private:
  // Twice what a sound tokenizer needs, which may put a mark of 3 bytes before each letter.
  static constexpr size_t kFactor = 8;
  // For prefixes, and for the rare characters that normalize to whole phrases.
  static constexpr size_t kSlackBytes = 16 << 10;

  size_t room_;
};

}  // namespace weft
