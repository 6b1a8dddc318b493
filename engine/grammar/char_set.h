// Sets of Unicode code points.
#pragma once

#include <compare>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

namespace weft::grammar {

class CharSet {
 public:
  static constexpr char32_t kLast = 0x10FFFF;

  struct Range {
    char32_t first = 0;
    char32_t last = 0;

    auto operator<=>(const Range&) const = default;
  };

  CharSet() = default;
  CharSet(std::initializer_list<Range> ranges) : CharSet(std::vector<Range>(ranges)) {}
  explicit CharSet(std::vector<Range> ranges);
  static CharSet of(char32_t one) { return {Range{one, one}}; }
  static CharSet of(std::u32string_view members);
  static CharSet all() { return {Range{0, kLast}}; }

  // In order, and no two touch.
  const std::vector<Range>& ranges() const { return ranges_; }
  bool empty() const { return ranges_.empty(); }
  int size() const;
  bool contains(char32_t member) const;

  CharSet operator~() const;
  CharSet operator|(const CharSet& other) const;
  CharSet operator&(const CharSet& other) const;
  CharSet operator-(const CharSet& other) const { return *this & ~other; }
  auto operator<=>(const CharSet&) const = default;

 private:
  std::vector<Range> ranges_;
};

// Of valid UTF-8.
std::u32string code_points(std::string_view text);

}  // namespace weft::grammar
