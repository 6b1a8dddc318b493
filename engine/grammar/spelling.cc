#include "weft/engine/grammar/spelling.h"

#include <fmt/core.h>

#include <map>
#include <string>
#include <vector>

#include "weft/engine/grammar/counted_lines.h"

namespace weft::grammar {
namespace {

struct Notation {
  CharSet plain{};
  Terms close{};
  bool has_escapes = false;
  CharSet followers{};
};

// What follows the u of an escape: no surrogate, or a pair of them.
Term any_code_unit(Rules& rules) {
  const Term hex = Rules::one_of({{'0', '9'}, {'A', 'F'}, {'a', 'f'}});
  const Term d = Rules::one_of(CharSet::of(U"Dd"));
  return rules.add(
      {{Rules::one_of({{'0', '9'}, {'A', 'C'}, {'E', 'F'}, {'a', 'c'}, {'e', 'f'}}), hex, hex, hex},
       {d, Rules::one_of({{'0', '7'}}), hex, hex},
       {d, Rules::one_of(CharSet::of(U"89ABab")), hex, hex, Rules::start_of_escape(),
        rules.text("u"), d, Rules::one_of({{'C', 'F'}, {'c', 'f'}}), hex, hex}});
}

// The ways to write one of `chars` after a backslash.
Alternatives escapes_of(const CharSet& chars, Rules& rules) {
  constexpr std::u32string_view kEscaped = U"\"\\/\b\f\n\r\t";
  constexpr std::u32string_view kLetters = U"\"\\/bfnrt";
  std::u32string letters;
  for (std::size_t i = 0; i < kEscaped.size(); ++i) {
    if (chars.contains(kEscaped[i])) letters += kLetters[i];
  }
  Alternatives escapes;
  if (!letters.empty()) escapes.push_back({Rules::one_of(CharSet::of(letters))});
  if (chars == CharSet::all()) escapes.push_back({rules.text("u"), any_code_unit(rules)});
  const std::uint32_t first = chars.ranges().front().first;
  if (escapes.empty() && (chars & plain_chars()).empty() && first < ' ') {
    escapes.push_back({rules.text(fmt::format("u{:04x}", first))});
  }
  return escapes;
}

class Speller {
 public:
  Speller(const Notation& notation, Rules& rules) : notation_(notation), rules_(rules) {}

  Term spell(const Automaton& texts) {
    std::vector<Term> terms(texts.states.size());
    std::vector<CharSet> takes(terms.size());
    for (std::size_t i = 0; i < terms.size(); ++i) {
      terms[i] = rules_.declare();
      if (texts.states[i].rest) takes[i] = texts.states[i].rest->chars;
      for (const Automaton::Edge& edge : texts.states[i].edges) takes[i] = takes[i] | edge.chars;
    }
    for (std::size_t i = 0; i < terms.size(); ++i) {
      const Automaton::State& state = texts.states[i];
      Alternatives ways = state.rest ? ways_of(*state.rest) : Alternatives{};
      if (state.accepts) ways.push_back(notation_.close);
      for (const auto& [to, chars] : state.edges) {
        rules_.count_scan(chars, takes[to]);
        add_ways(chars, terms[to], ways);
      }
      rules_.define(terms[i], std::move(ways), notation_.followers);
    }
    return terms.front();
  }

 private:
  void add_ways(const CharSet& chars, const Term& next, Alternatives& ways) {
    const CharSet plain = chars & notation_.plain;
    if (!plain.empty()) ways.push_back({Rules::one_of(plain), next});
    if (!notation_.has_escapes) return;
    for (const Terms& escape : escapes_of(chars, rules_)) {
      Terms& way = ways.emplace_back(Terms{Rules::start_of_escape()});
      way.insert(way.end(), escape.begin(), escape.end());
      way.push_back(next);
    }
  }

  Alternatives ways_of(const Run& run) {
    const Term& close = notation_.close.at(0);
    const Run plain{run.chars & notation_.plain, run.min, run.max};
    if (plain.chars.empty()) return run.min == 0 ? Alternatives{{close}} : Alternatives{};
    Alternatives escapes;
    if (notation_.has_escapes && run.chars != plain.chars) escapes = escapes_of(run.chars, rules_);
    if (escapes.empty()) return {{rules_.run(plain), close}};
    CountedLines& lines = lines_.try_emplace(run.chars, plain.chars, escapes, rules_).first->second;
    if (run.max == kUnbounded) {
      const Term more = spell({{{.accepts = true, .edges = {{0, run.chars}}}}});
      for (Terms& escape : escapes) escape.push_back(more);
      lines.set_uncounted(rules_.add(std::move(escapes)));
    }
    return lines.ways_of(run.min, run.max);
  }

  const Notation& notation_;
  Rules& rules_;
  std::map<CharSet, CountedLines> lines_;
};

}  // namespace

const CharSet& plain_chars() {
  static const CharSet chars = text_chars() - CharSet{{0, 0x1F}, {'"', '"'}, {'\\', '\\'}};
  return chars;
}

Term spell_bare(const Automaton& texts, Rules& rules) {
  return Speller({.plain = text_chars()}, rules).spell(texts);
}

// Without a byte to end it, any token that passes a possible end would be tried for each mask.
Term spell_answer(const Automaton& texts, Rules& rules) {
  return Speller({.plain = text_chars(), .close = {rules.text({&kEndByte, 1})}}, rules)
      .spell(texts);
}

Term spell_string_rest(const Automaton& texts, Rules& rules) {
  const Notation json{.plain = plain_chars(),
                      .close = {Rules::closing_quote()},
                      .has_escapes = true,
                      .followers = CharSet::of(U",:]} \n")};
  return Speller(json, rules).spell(texts);
}

}  // namespace weft::grammar
