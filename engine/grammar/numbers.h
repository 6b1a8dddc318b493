// The JSON numbers that meet a schema's bounds.
#pragma once

#include <compare>
#include <string>
#include <string_view>
#include <vector>

#include "weft/engine/grammar/automaton.h"

namespace weft::grammar {

struct Decimal {
  bool is_negative = false;  // Never for zero.
  std::string whole = "0";   // No zero leads this, and none ends the next.
  std::string fraction{};

  // Of digits with an optional sign and point.
  static Decimal parse(std::string_view text);
  // The shortest that reads back as `value`.
  static Decimal of(double value);
  std::string text() const;
};

struct Bound {
  Decimal value{};
  bool is_upper = false;
  bool is_exclusive = false;
};

struct NumberRange {
  std::vector<Bound> bounds{};
  std::vector<int> divisors{};

  bool is_open() const { return bounds.empty() && divisors.empty(); }
  bool holds(const Decimal& number) const;
  // Equal for equal ranges.
  std::string key() const;
  Automaton texts(bool with_fractions, Effort& effort) const;
};

}  // namespace weft::grammar
