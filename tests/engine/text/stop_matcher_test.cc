#include "weft/engine/text/stop_matcher.h"

#include <gtest/gtest.h>

#include <random>

namespace weft {
namespace {

using Stops = std::vector<std::string>;

struct Outcome {
  std::string released;
  bool stopped;
};

// What may have been released once `text` has arrived, by trying every substring.
Outcome by_brute_force(const std::string& text, const Stops& stops) {
  for (size_t end = 1; end <= text.size(); ++end) {
    for (size_t start = 0; start < end; ++start) {
      for (const std::string& stop : stops) {
        if (text.substr(start, end - start) == stop) return {text.substr(0, start), true};
      }
    }
  }
  for (size_t start = 0; start < text.size(); ++start) {
    for (const std::string& stop : stops) {
      if (stop.starts_with(text.substr(start))) return {text.substr(0, start), false};
    }
  }
  return {text, false};
}

TEST(StopMatcher, HoldsBackExactlyWhatMayBecomeAStop) {
  std::mt19937 random(1);
  // The last two letters share their first byte.
  const std::string letters[] = {"a", "é", "è"};
  const auto word = [&](size_t shortest, size_t longest) {
    std::string text;
    for (size_t n = shortest + random() % (longest - shortest + 1); n > 0; --n) {
      text += letters[random() % 3];
    }
    return text;
  };
  for (int round = 0; round < 2000; ++round) {
    Stops stops(random() % 4);
    for (std::string& stop : stops) stop = word(1, 6);
    StopMatcher matcher(stops);
    std::string text;
    std::string released;
    for (int i = 0; i < 10; ++i) {
      const std::string piece = word(0, 3);
      text += piece;
      released += matcher.push(piece);
      const Outcome expected = by_brute_force(text, stops);
      ASSERT_EQ(released, expected.released) << text;
      ASSERT_EQ(matcher.stopped(), expected.stopped) << text;
    }
    ASSERT_EQ(released + matcher.finish(), matcher.stopped() ? released : text);
  }
}

TEST(StopMatcher, RefusesAStopThatIsEmptyOrNotText) {
  EXPECT_THROW(StopMatcher(Stops{"a", ""}), std::invalid_argument);
  EXPECT_THROW(StopMatcher(Stops{"\xA9"}), std::invalid_argument);
}

}  // namespace
}  // namespace weft
