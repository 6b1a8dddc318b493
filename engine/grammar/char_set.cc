#include "weft/engine/grammar/char_set.h"

#include <algorithm>
#include <bit>

namespace weft::grammar {

CharSet::CharSet(std::vector<Range> ranges) {
  std::ranges::sort(ranges);
  for (const Range& range : ranges) {
    if (!ranges_.empty() && range.first <= ranges_.back().last + 1) {
      ranges_.back().last = std::max(ranges_.back().last, range.last);
    } else {
      ranges_.push_back(range);
    }
  }
}

CharSet CharSet::of(std::u32string_view members) {
  std::vector<Range> ranges;
  for (const char32_t member : members) ranges.push_back({member, member});
  return CharSet(std::move(ranges));
}

int CharSet::size() const {
  int size = 0;
  for (const auto& [first, last] : ranges_) size += static_cast<int>(last - first) + 1;
  return size;
}

bool CharSet::contains(char32_t member) const {
  const auto range = std::ranges::lower_bound(ranges_, member, {}, &Range::last);
  return range != ranges_.end() && range->first <= member;
}

CharSet CharSet::operator~() const {
  CharSet rest;
  char32_t next = 0;
  for (const auto& [first, last] : ranges_) {
    if (first > next) rest.ranges_.push_back({next, first - 1});
    next = last + 1;
  }
  if (next <= kLast) rest.ranges_.push_back({next, kLast});
  return rest;
}

CharSet CharSet::operator|(const CharSet& other) const {
  std::vector<Range> both = ranges_;
  both.insert(both.end(), other.ranges_.begin(), other.ranges_.end());
  return CharSet(std::move(both));
}

CharSet CharSet::operator&(const CharSet& other) const {
  CharSet common;
  auto ours = ranges_.begin();
  auto theirs = other.ranges_.begin();
  while (ours != ranges_.end() && theirs != other.ranges_.end()) {
    const Range shared{std::max(ours->first, theirs->first), std::min(ours->last, theirs->last)};
    if (shared.first <= shared.last) common.ranges_.push_back(shared);
    ++(ours->last < theirs->last ? ours : theirs);
  }
  return common;
}

std::u32string code_points(std::string_view text) {
  std::u32string points;
  for (const unsigned char byte : text) {
    const int ones = std::countl_one(byte);
    const char32_t bits = byte & (0x7F >> ones);
    if (ones == 1) {
      points.back() = points.back() << 6 | bits;
    } else {
      points.push_back(bits);
    }
  }
  return points;
}

}  // namespace weft::grammar
