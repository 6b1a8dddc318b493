// Ends a growing text before the first stop string in it.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace weft {

// The first stop string is the one that ends first, or the longest of those, so the result does not
// depend on how the text is cut into pieces. Takes time linear in the text for each stop string.
// Copies share the strings and their tables.
class StopMatcher {
 public:
  // Throws std::invalid_argument for a stop string that is empty or not UTF-8.
  explicit StopMatcher(std::span<const std::string> stops);

  // Takes the next piece, and returns the text that can no longer be part of a stop string.
  // Returns nothing more once stopped.
  std::string push(std::string_view piece);

  bool stopped() const { return stopped_; }

  // Ends the text, and returns what was held back for a stop string that never came.
  std::string finish();

 private:
  // A Knuth-Morris-Pratt automaton.
  struct Stop {
    std::string text;
    std::vector<size_t> borders;  // [n]: the longest proper prefix that ends the first n bytes.

    size_t after(size_t length, char next) const;
  };

  std::shared_ptr<const std::vector<Stop>> stops_;
  std::vector<size_t> matched_;  // Bytes of each.
  std::string held_;
  bool stopped_ = false;
};

}  // namespace weft
