#include "weft/engine/grammar/regex_parser.h"

#include <utf8proc.h>

#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include "weft/engine/text/utf8.h"

namespace weft::grammar {
namespace {

using Kind = RegexNode::Kind;

RegexNode chars(CharSet sure, CharSet possible) {
  return {.kind = Kind::kChars, .sure = std::move(sure), .possible = std::move(possible)};
}

RegexNode literal(char32_t one) {
  return chars(CharSet::of(one), CharSet::of(one));
}

RegexNode negated(const RegexNode& node) {
  return chars(~node.possible, ~node.sure);
}

const CharSet& unicode_digits() {
  static const CharSet digits = [] {
    constexpr char32_t kPastDigits = 0x20000;
    std::u32string members;
    for (char32_t point = 0; point < kPastDigits; ++point) {
      if (utf8proc_category(static_cast<int>(point)) == UTF8PROC_CATEGORY_ND) members += point;
    }
    return CharSet::of(members);
  }();
  return digits;
}

// For the letter of \d, \s or \w.
RegexNode class_of(char32_t letter) {
  if (letter == 'd') return chars({{'0', '9'}}, unicode_digits());
  if (letter == 'w') {
    const CharSet word{{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
    return chars(word, word | CharSet{{0x80, CharSet::kLast}});
  }
  const CharSet space{{'\t', '\r'}, {' ', ' '}};
  return chars(space, space | CharSet{{0x1C, 0x1F}, {0x2000, 0x200A}} |
                          CharSet::of(U"\x85\xA0\u1680\u2028\u2029\u202F\u205F\u3000\uFEFF"));
}

bool is_digit(char32_t one) {
  return one >= '0' && one <= '9';
}

bool is_letter(char32_t one) {
  return (one | 0x20) >= 'a' && (one | 0x20) <= 'z';
}

class Parser {
 public:
  Parser(std::string_view pattern, Effort& effort) : text_(code_points(pattern)), effort_(effort) {}

  RegexNode whole() {
    RegexNode node = choice(0);
    if (!at_end()) refuse("a ) closes no group");
    return node;
  }

 private:
  [[noreturn]] void refuse(const std::string& problem) const {
    throw Refusal(problem + " (near character " + std::to_string(place_) + ")");
  }

  bool at_end() const { return place_ == text_.size(); }
  bool sees(std::u32string_view start) const {
    return std::u32string_view(text_).substr(place_).starts_with(start);
  }
  bool takes(std::u32string_view start) {
    if (!sees(start)) return false;
    place_ += start.size();
    return true;
  }
  char32_t next() {
    if (at_end()) refuse("it ends too soon");
    return text_[place_++];
  }

  RegexNode choice(int depth) {
    if (depth > kMaxDepth) refuse("groups nest more than " + std::to_string(kMaxDepth) + " deep");
    RegexNode node{.kind = Kind::kChoice};
    do {
      RegexNode& sequence = node.parts.emplace_back();
      while (!at_end() && !sees(U"|") && !sees(U")")) {
        sequence.parts.push_back(repeated(atom(depth)));
      }
    } while (takes(U"|"));
    return node;
  }

  RegexNode repeated(RegexNode node) {
    const std::optional<std::pair<int, int>> times = quantifier();
    if (!times) return node;
    if (sees(U"+")) refuse("possessive quantifiers are not supported");
    takes(U"?");  // A lazy one matches the same texts.
    RegexNode repeat{.kind = Kind::kRepeat, .min = times->first, .max = times->second};
    repeat.parts.push_back(std::move(node));
    return repeat;
  }

  std::optional<std::pair<int, int>> quantifier() {
    if (takes(U"*")) return std::pair(0, kUnbounded);
    if (takes(U"+")) return std::pair(1, kUnbounded);
    if (takes(U"?")) return std::pair(0, 1);
    if (sees(U"{,")) refuse("{,n} differs between dialects; write {0,n}");
    const std::size_t start = place_;
    if (const std::optional<int> min = takes(U"{") ? count() : std::nullopt) {
      const int max = takes(U",") ? count().value_or(kUnbounded) : *min;
      if (takes(U"}")) {
        if (*min > max) refuse("a repeat's minimum is above its maximum");
        return std::pair(*min, max);
      }
    }
    place_ = start;  // A brace that starts no repeat stands for itself.
    return std::nullopt;
  }

  std::optional<int> count() {
    std::optional<int> value;
    while (!at_end() && is_digit(text_[place_])) {
      value = value.value_or(0) * 10 + static_cast<int>(next() - '0');
      if (*value >= kMaxAutomatonStates) {
        refuse("a repeat must be below " + std::to_string(kMaxAutomatonStates));
      }
    }
    return value;
  }

  RegexNode atom(int depth) {
    if (quantifier()) refuse("a quantifier has nothing to repeat");
    switch (const char32_t first = next()) {
      case '^':
        return {.kind = Kind::kStart};
      case '$':
        return {.kind = Kind::kEnd};
      case '.':
        return chars(~CharSet::of(U"\n\r\u2028\u2029"), ~CharSet::of('\n'));
      case '(':
        return group(depth + 1);
      case '[':
        return takes(U"^") ? negated(members()) : members();
      case '\\':
        if (takes(U"A")) return {.kind = Kind::kStart};
        if (takes(U"Z")) return {.kind = Kind::kEnd};
        return escape();
      default:
        return literal(first);
    }
  }

  RegexNode group(int depth) {
    RegexNode node;
    if (takes(U"?=")) {
      node.kind = Kind::kAhead;
    } else if (takes(U"?!")) {
      node.kind = Kind::kNotAhead;
    } else if (sees(U"?<=") || sees(U"?<!")) {
      refuse("lookbehind is not supported");
    } else if (takes(U"?P<") || takes(U"?<")) {
      while (next() != '>') continue;
    } else if (!takes(U"?:") && sees(U"?")) {
      refuse("flags and groups other than (?:, (?=, (?! and named ones are not supported");
    }
    node.parts.push_back(choice(depth));
    if (!takes(U")")) refuse("a ( is not closed");
    return node;
  }

  // Up to the closing bracket.
  RegexNode members() {
    if (sees(U"]")) refuse("a ] at the start of a class differs between dialects; write \\]");
    std::vector<CharSet::Range> sure;
    std::vector<CharSet::Range> possible;
    while (!takes(U"]")) {
      RegexNode one = member();
      if (!sees(U"-]") && takes(U"-")) one = range(one, member());
      sure.insert(sure.end(), one.sure.ranges().begin(), one.sure.ranges().end());
      possible.insert(possible.end(), one.possible.ranges().begin(), one.possible.ranges().end());
    }
    return chars(CharSet(std::move(sure)), CharSet(std::move(possible)));
  }

  RegexNode member() {
    if (sees(U"[:")) refuse("classes such as [:alpha:] are not supported");
    return takes(U"\\") ? escape() : literal(next());
  }

  RegexNode range(const RegexNode& from, const RegexNode& to) const {
    // Beside a class, ECMAScript takes the dash as itself.
    if (from.sure.size() != 1 || to.sure.size() != 1) {
      const CharSet dash = CharSet::of('-');
      return chars(from.sure | dash | to.sure, from.possible | dash | to.possible);
    }
    const CharSet::Range both{from.sure.ranges()[0].first, to.sure.ranges()[0].first};
    if (both.first > both.last) refuse("a range ends before it starts");
    return chars({both}, {both});
  }

  RegexNode escape() {
    effort_.spend(32);
    constexpr std::u32string_view kControls = U"tnvfr";
    const char32_t letter = next();
    if (const auto at = kControls.find(letter); at != kControls.npos) return literal('\t' + at);
    if (letter == 'd' || letter == 's' || letter == 'w') return class_of(letter);
    if (letter == 'D' || letter == 'S' || letter == 'W') return negated(class_of(letter | 0x20));
    if (letter == 'x' || letter == 'u') return literal(hexadecimal(letter == 'x' ? 2 : 4));
    if (is_digit(letter)) refuse("backreferences and octal escapes are not supported");
    if (is_letter(letter)) refuse("\\" + to_utf8(letter) + " is not supported");
    return literal(letter);
  }

  char32_t hexadecimal(int digits) {
    char32_t value = 0;
    while (digits-- > 0) {
      const char32_t digit = next();
      const auto at =
          std::u32string_view(U"0123456789abcdef").find(is_letter(digit) ? digit | 0x20 : digit);
      if (at == std::u32string_view::npos) refuse("an escape lacks a hexadecimal digit");
      value = value * 16 + at;
    }
    return value;
  }

  std::u32string text_;
  Effort& effort_;
  std::size_t place_ = 0;
};

}  // namespace

RegexNode parse_regex(std::string_view pattern, Effort& effort) {
  if (pattern.size() > kMaxRegexBytes) {
    throw Refusal("it has more than " + std::to_string(kMaxRegexBytes) + " bytes");
  }
  effort.spend(4 * pattern.size());
  return Parser(pattern, effort).whole();
}

}  // namespace weft::grammar
