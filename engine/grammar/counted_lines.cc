#include "weft/engine/grammar/counted_lines.h"

#include <algorithm>
#include <bit>
#include <string>

namespace weft::grammar {
namespace {

// These trade the size of the grammar against how much of a length is lost to rounding.
constexpr int kStepsPerDoubling = 32;  // Of what is left of a maximum.
constexpr int kStepsOfMinimum = 256;
constexpr int kLongestExactLine = 16;  // Before the minimum is met.

// Few tokens are longer.
constexpr int kLongestPreview = 16;

int power_of_two_in(int number) {
  return static_cast<int>(std::bit_floor(static_cast<unsigned>(std::max(number, 1))));
}

// The steps are the same for all strings, which therefore share their rules.
int rounded_down(int max) {
  return max - max % power_of_two_in(max / kStepsPerDoubling);
}

// Ranges end at 1, 2, 3, 4, 6, 8, 12, 16, 24 and so on.
int end_of_range(int shortest) {
  const int step = power_of_two_in((shortest - 1) / 2);
  return (shortest + step - 1) / step * step;
}

}  // namespace

CountedLines::CountedLines(CharSet plain, Alternatives escapes, Rules& rules)
    : plain_(std::move(plain)), first_escape_(escapes.front()), rules_(rules) {
  escape_ = shared({rules_.add(std::move(escapes))});
}

Alternatives CountedLines::ways_of(int min, int max) {
  if (min == 0) return ways_of({.max = max});
  const bool is_exact = min <= kLongestExactLine || max / 2 < min;
  return ways_of({.min = min,
                  .max = max,
                  .unit = (min + kStepsOfMinimum - 1) / kStepsOfMinimum,
                  .rate = is_exact ? 1 : 2});
}

// The length of a line includes its escape.
std::optional<CountedLines::Left> CountedLines::after_line(const Left& left, int shortest,
                                                           int longest) {
  const bool has_max = left.max != kUnbounded;
  if (shortest >= left.min)
    return Left{.max = has_max ? rounded_down(left.max - longest) : left.max};
  Left next = left;
  next.min = std::min(left.min, (left.min - shortest + left.unit - 1) / left.unit * left.unit);
  if (!has_max) return next;
  const int charge = left.rate * (left.min - next.min);
  if (charge < longest) return std::nullopt;
  next.max -= charge;
  return next;
}

Alternatives CountedLines::ways_of(const Left& left) {
  Alternatives ways{{rules_.run({plain_, left.min, left.max}), Rules::closing_quote()}};
  const auto longest_from = [&](int shortest) {
    if (left.max == kUnbounded && shortest >= left.min) return kUnbounded;
    if (left.rate == 1 && shortest <= std::min(left.min, kLongestExactLine)) return shortest;
    const int end = end_of_range(shortest);
    // Cutting a range short takes a rule, which is worth it only where each character matters.
    return left.max <= 2 * kStepsPerDoubling ? std::min(end, left.max) : end;
  };
  for (int longest = 0; longest < left.max;) {
    const int shortest = longest + 1;
    longest = longest_from(shortest);
    if (longest > left.max) break;
    const std::optional<Left> next = after_line(left, shortest, longest);
    // Ranges that lead to the same place are one.
    while (longest < left.max) {
      const int further = longest_from(longest + 1);
      if (further > left.max || after_line(left, longest + 1, further) != next) break;
      longest = further;
    }
    if (next) ways.push_back({line(shortest, longest), after_backslash(*next)});
  }
  return ways;
}

Term CountedLines::after_backslash(const Left& left) {
  if (left.min == 0 && left.max == kUnbounded) return uncounted_;
  if (const auto found = after_backslash_.find(left); found != after_backslash_.end()) {
    return found->second;
  }
  // Only without a maximum can a line lead back here.
  const bool may_recur = left.max == kUnbounded;
  Term& rule = after_backslash_[left];
  if (may_recur) rule = rules_.declare();
  const Term rest =
      rules_.add(left.max == 0 ? Alternatives{{Rules::closing_quote()}} : ways_of(left));
  Alternatives ways{{escape_, rest}};
  if (left.max >= kLongestPreview / 4) {
    ways.push_back({preview(power_of_two_in(std::min(left.max, kLongestPreview)))});
  }
  if (!may_recur) return rule = rules_.add(std::move(ways));
  rules_.define(rule, std::move(ways));
  return rule;
}

// Up to its backslash.
Term CountedLines::line(int shortest, int longest) {
  Term& rule = lines_[{shortest, longest}];
  if (rule.rule >= 0) return rule;
  const Term backslash = Rules::start_of_escape();
  if (longest == 1) return rule = shared({backslash});
  const int most = longest == kUnbounded ? longest : longest - 1;
  return rule = shared({rules_.run({plain_, shortest - 1, most}), backslash});
}

// An escape and some characters, and then what no token spells. It allows nothing new, but settles
// while compiling the thousands of tokens such as "name" that would be tried after each backslash.
Term CountedLines::preview(int length) {
  Terms terms = first_escape_;
  terms.push_back(rules_.run({plain_, 0, length}));
  terms.push_back(rules_.text(std::string(2, kMarkerByte)));
  return shared(std::move(terms));
}

// xgrammar copies a rule that names no other into each rule that starts with it, and works out the
// masks of each copy. So this one names a rule that matches the empty text.
Term CountedLines::shared(Terms terms) {
  terms.push_back(rules_.add({Terms{}}));
  return rules_.add({std::move(terms)});
}

}  // namespace weft::grammar
