// Collects a context-free grammar, and writes it in xgrammar's EBNF.
#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "weft/engine/grammar/automaton.h"

namespace weft::grammar {

// xgrammar sees tokens as text, so what is not text is spelled with bytes that no text may have.
inline constexpr char kEndByte = '\x01';     // Ends each answer.
inline constexpr char kMarkerByte = '\x02';  // Starts the spelling of a special token.
// A quote that, by the rest of its token, closes no JSON string. Inside a string, xgrammar would
// otherwise try each token with a quote for each mask.
inline constexpr char kOpenQuoteByte = '\x03';
// Likewise, a backslash that starts no escape.
inline constexpr char kStrayBackslashByte = '\x04';
inline constexpr char kLastReservedByte = kStrayBackslashByte;

// The characters that an answer may have.
const CharSet& text_chars();

struct Term {
  int rule = -1;  // Or else one of the next two.
  std::string text{};
  std::string ebnf{};
  int states = 1;

  auto operator<=>(const Term&) const = default;
};

using Terms = std::vector<Term>;
using Alternatives = std::vector<Terms>;

struct Ebnf {
  std::string text{};
  std::size_t states_times_rules = 0;
};

// Everything here throws Refusal past a limit.
class Rules {
 public:
  explicit Rules(Effort& effort) : effort_(effort) {}

  // For rules that lead back to themselves. One that is never defined matches nothing.
  Term declare();
  // `followers`, if given, holds each character that may come next. xgrammar then has fewer tokens
  // to try while it fills a mask.
  void define(const Term& rule, Alternatives alternatives, const CharSet& followers = {});
  // Equal rules become one.
  Term add(Alternatives alternatives, const CharSet& followers = {});

  Term text(std::string_view utf8);
  static Term closing_quote() { return {.ebnf = R"("\"")"}; }
  static Term start_of_escape() { return {.ebnf = R"("\\")"}; }
  static Term one_of(const CharSet& chars);
  // An ASCII text that starts with none of its characters must follow it: xgrammar then counts, and
  // needs no state for each length.
  Term run(const Run& run);

  // For a state that takes `first` and then `second`.
  void count_scan(const CharSet& first, const CharSet& second);
  double scans() const { return scans_; }

  // By rule, whether it matches any text.
  std::vector<bool> productive() const;
  // `root` must be productive. Alternatives that are not, and so would be dead ends, are left out.
  Ebnf ebnf(const Term& root) const;

 private:
  struct Rule {
    Alternatives alternatives{};
    CharSet followers{};
  };

  Effort& effort_;
  std::vector<Rule> rules_;
  std::map<Alternatives, Term> added_;
  std::set<CharSet> counted_;
  double scans_ = 0;
};

}  // namespace weft::grammar
