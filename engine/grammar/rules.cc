#include "weft/engine/grammar/rules.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <utility>

namespace weft::grammar {
namespace {

constexpr int kMostCopiedStates = 16;

std::string escaped(char32_t point) {
  if (point < 0x80 && std::isalnum(static_cast<int>(point))) return {static_cast<char>(point)};
  return fmt::format("\\U{:08x}", static_cast<std::uint32_t>(point));
}

std::string listed(const CharSet& chars) {
  std::string list;
  for (const auto& [first, last] : chars.ranges()) {
    list += escaped(first);
    if (last > first) list.append("-").append(escaped(last));
  }
  return list;
}

CharSet with_stand_ins(CharSet chars) {
  if (chars.contains('"')) chars = chars | CharSet::of(kOpenQuoteByte);
  if (chars.contains('\\')) chars = chars | CharSet::of(kStrayBackslashByte);
  return chars;
}

// xgrammar counts a class only if its automaton for the bytes comes out deterministic, which two
// ranges can spoil that differ in no byte but the last. The later one gives way.
CharSet countable(const CharSet& chars) {
  std::vector<CharSet::Range> ranges;
  for (auto [first, last] : chars.ranges()) {
    if (first >= 0x800 && !ranges.empty()) {
      first = std::max<char32_t>(first, (ranges.back().last | 0x3F) + 1);
    }
    if (first <= last) ranges.push_back({first, last});
  }
  return CharSet(std::move(ranges));
}

// Past ASCII, a range takes states for the later bytes of its characters.
int states_of(const CharSet& chars) {
  int states = 1;
  for (const auto& [first, last] : chars.ranges())
    states += last < 0x80 ? 0 : first == last ? 2 : 6;
  return states;
}

// xgrammar merges the common start of alternatives. They are sorted, so it is the neighbour's.
std::int64_t states_of(const Alternatives& alternatives) {
  std::int64_t states = 1;
  std::string_view before;
  for (const Terms& terms : alternatives) {
    if (terms.empty()) continue;
    for (const Term& term : terms) states += term.states;
    const std::string_view start = terms.front().text;
    states -= std::ranges::mismatch(start, before).in1 - start.begin();
    before = start;
  }
  return states;
}

// xgrammar copies a rule that names no other into each rule that starts with it.
bool is_copied(const Alternatives& alternatives) {
  return std::ranges::none_of(alternatives, [](const Terms& terms) {
    return terms.empty() || std::ranges::any_of(terms, [](auto& term) { return term.rule >= 0; });
  });
}

void append_text(std::string_view text, std::string& ebnf) {
  bool is_in_literal = false;
  for (const char32_t point : code_points(text)) {
    const bool has_stand_in = point == '"' || point == '\\';
    if (is_in_literal == has_stand_in) ebnf += has_stand_in ? "\"" : " \"";
    is_in_literal = !has_stand_in;
    ebnf += has_stand_in ? " " + Rules::one_of(CharSet::of(point)).ebnf : escaped(point);
  }
  if (is_in_literal) ebnf += '"';
}

void append(const Terms& terms, std::string& ebnf) {
  if (terms.empty()) ebnf += " \"\"";
  for (const Term& term : terms) {
    if (term.rule >= 0) {
      ebnf += fmt::format(" r{}", term.rule);
    } else if (!term.ebnf.empty()) {
      ebnf.append(" ").append(term.ebnf);
    } else {
      append_text(term.text, ebnf);
    }
  }
}

// Rough shares of a large vocabulary: the tokens that start with one of `chars`, and those that go
// on with nothing else.
double share_starting_with(const CharSet& chars) {
  const int others = (chars & CharSet{{0x80, CharSet::kLast}}).size();
  return 0.45 * chars.contains(' ') + 0.008 * (chars & CharSet{{'a', 'z'}}).size() +
         0.001 * (chars & CharSet{{'!', '~'}}).size() + 0.25 * std::min(others / 20'000.0, 1.0);
}

double share_made_of(const CharSet& chars) {
  const double letters = (chars & CharSet{{'a', 'z'}}).size() / 26.0;
  return std::max(letters * letters, chars.size() > 1000 ? 0.5 : 0);
}

}  // namespace

const CharSet& text_chars() {
  static const CharSet chars{{kLastReservedByte + 1, 0xD7FF}, {0xE000, CharSet::kLast}};
  return chars;
}

Term Rules::declare() {
  effort_.spend(8);
  rules_.emplace_back();
  return {.rule = static_cast<int>(rules_.size()) - 1};
}

void Rules::define(const Term& rule, Alternatives alternatives, const CharSet& followers) {
  for (Terms& terms : alternatives) {
    std::erase(terms, text(""));
    for (const Term& term : terms) effort_.spend(4 + (term.text.size() + term.ebnf.size()) / 16);
  }
  std::ranges::sort(alternatives);
  alternatives.erase(std::ranges::unique(alternatives).begin(), alternatives.end());
  rules_[rule.rule] = {std::move(alternatives), followers};
}

Term Rules::add(Alternatives alternatives, const CharSet& followers) {
  for (const Terms& terms : alternatives) effort_.spend(terms.size());
  if (const auto found = added_.find(alternatives); found != added_.end() && followers.empty()) {
    return found->second;
  }
  Term rule = declare();
  if (followers.empty()) added_.emplace(alternatives, rule);
  define(rule, std::move(alternatives), followers);
  return rule;
}

// xgrammar takes a pass over a rule for each byte that two of its alternatives start with.
Term Rules::text(std::string_view utf8) {
  constexpr std::size_t kPiece = 96;
  const auto piece = [](std::string_view bytes) {
    return Term{.text = std::string(bytes), .states = static_cast<int>(bytes.size())};
  };
  if (utf8.size() <= kPiece) return piece(utf8);
  Terms rest;
  while (!utf8.empty()) {
    std::size_t start = utf8.size() - std::min(utf8.size(), kPiece);
    while ((utf8[start] & 0xC0) == 0x80) --start;
    rest.insert(rest.begin(), piece(utf8.substr(start)));
    rest = {add({rest})};
    utf8 = utf8.substr(0, start);
  }
  return rest.front();
}

Term Rules::one_of(const CharSet& chars) {
  return {.ebnf = fmt::format("[{}]", listed(with_stand_ins(chars))), .states = states_of(chars)};
}

// It counts only a class that is written as a negation.
Term Rules::run(const Run& run) {
  if (counted_.insert(run.chars).second) count_scan(CharSet::all(), CharSet::all());
  const std::string max = run.max == kUnbounded ? "" : std::to_string(run.max);
  return {.ebnf = fmt::format("[^{}]{{{},{}}}", listed(~countable(with_stand_ins(run.chars))),
                              run.min, max),
          .states = states_of(run.chars)};
}

void Rules::count_scan(const CharSet& first, const CharSet& second) {
  effort_.spend(8);
  scans_ += share_starting_with(first) * share_made_of(second);
  if (scans_ > kMaxScans) {
    throw Refusal(
        "it would take too long to compile: too many of its places take nearly any letter; use "
        "smaller repeats or lengths, or + in place of {1,n}");
  }
}

std::vector<bool> Rules::productive() const {
  struct Waiting {
    int rule = 0;
    int missing = 0;
  };
  effort_.spend(rules_.size() / 4);
  std::vector<Waiting> waiting;
  std::vector<std::vector<int>> users(rules_.size());
  std::vector<int> found;
  for (int rule = 0; rule < std::ssize(rules_); ++rule) {
    for (const Terms& terms : rules_[rule].alternatives) {
      Waiting one{.rule = rule};
      for (const Term& term : terms) {
        if (term.rule < 0) continue;
        users[term.rule].push_back(static_cast<int>(waiting.size()));
        ++one.missing;
      }
      if (one.missing == 0) found.push_back(rule);
      waiting.push_back(one);
    }
  }
  std::vector<bool> productive(rules_.size());
  while (!found.empty()) {
    const int rule = found.back();
    found.pop_back();
    if (productive[rule]) continue;
    productive[rule] = true;
    for (const int user : users[rule]) {
      if (--waiting[user].missing == 0) found.push_back(waiting[user].rule);
    }
  }
  return productive;
}

Ebnf Rules::ebnf(const Term& root) const {
  const std::vector<bool> is_productive = productive();
  const auto is_dead = [&](const Term& term) {
    return term.rule >= 0 && !is_productive[term.rule];
  };
  const auto is_alias = [&](int rule) {
    const Alternatives& all = rules_[rule].alternatives;
    return all.size() == 1 && all[0].size() == 1 && all[0][0].rule >= 0;
  };

  std::string ebnf = fmt::format("root ::= r{}\n", root.rule);
  std::vector<int> used{root.rule};
  std::vector<bool> is_used(rules_.size());
  is_used[root.rule] = true;
  std::int64_t states = 0;
  for (std::size_t done = 0; done < used.size(); ++done) {
    Rule rule = rules_[used[done]];
    std::erase_if(rule.alternatives, [&](auto& all) { return std::ranges::any_of(all, is_dead); });
    const std::int64_t own_states = states_of(rule.alternatives);
    states += own_states;
    if (own_states > kMostCopiedStates && is_copied(rule.alternatives)) {
      ebnf += fmt::format("last{} ::=", used[done]);
      append(std::exchange(rule.alternatives.back(), {{.ebnf = fmt::format("last{}", used[done])}}),
             ebnf);
      ebnf += '\n';
    }
    ebnf += fmt::format("r{} ::=", used[done]);
    for (Terms& terms : rule.alternatives) {
      for (Term& term : terms) {
        if (term.rule < 0) continue;
        while (is_alias(term.rule)) term.rule = rules_[term.rule].alternatives[0][0].rule;
        if (!is_used[term.rule]) used.push_back(term.rule);
        is_used[term.rule] = true;
      }
      if (&terms != &rule.alternatives.front()) ebnf += " |";
      append(terms, ebnf);
      if (states > kMaxStates || states * std::ssize(used) > kMaxStatesTimesRules) {
        throw Refusal(fmt::format(
            "it is too large: its grammar has at least {} states in {} rules, and the limits are "
            "{} "
            "states and {} for their product; use fewer or shorter properties and values",
            states, used.size(), kMaxStates, kMaxStatesTimesRules));
      }
    }
    if (!rule.followers.empty())
      ebnf += fmt::format(" (=[{}])", listed(with_stand_ins(rule.followers)));
    ebnf += '\n';
  }
  return {std::move(ebnf), static_cast<std::size_t>(states) * used.size()};
}

}  // namespace weft::grammar
