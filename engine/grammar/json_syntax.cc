#include "weft/engine/grammar/json_syntax.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <map>
#include <utility>

#include "weft/engine/grammar/spelling.h"

namespace weft::grammar {
namespace {

constexpr int kMaxIndentSpaces = 24;
constexpr int kMaxIndentTabs = 6;

std::string as_json(std::string_view text) {
  std::string json = "\"";
  for (const char next : text) {
    if (next == '"' || next == '\\') json += '\\';
    const unsigned byte = static_cast<unsigned char>(next);
    json += byte < ' ' ? fmt::format("\\u{:04x}", byte) : std::string(1, next);
  }
  return json + '"';
}

// What is left of a count once some are there.
Count after(Count count, int done) {
  return {std::max(count.min - done, 0), count.max == kUnbounded ? count.max : count.max - done};
}

}  // namespace

JsonSyntax::JsonSyntax(Rules& rules)
    : rules_(rules),
      braces_(brackets("}", CharSet::of(U"\"}"))),
      squares_(brackets("]", CharSet::of(U"\"{[]-0123456789tfn"))) {}

JsonSyntax::Brackets JsonSyntax::brackets(std::string_view close, const CharSet& followers) {
  Alternatives gaps{{}, {rules_.text(" ")}};
  for (const auto& [blank, most] : {std::pair(' ', kMaxIndentSpaces), {'\t', kMaxIndentTabs}}) {
    for (int i = 0; i <= most; ++i) gaps.push_back({rules_.text('\n' + std::string(i, blank))});
  }
  const Term gap = rules_.add(std::move(gaps), followers);
  return {gap, {gap, rules_.text(close)}};
}

Term JsonSyntax::string(const Automaton& texts) {
  return rules_.add({{rules_.text("\""), spell_string_rest(texts, rules_)}});
}

Term JsonSyntax::any_string() {
  return rules_.add({{rules_.text("\""), string_rest()}});
}

Term JsonSyntax::string_rest() {
  if (!string_rest_) string_rest_ = spell_string_rest(Automaton::of_any_text(), rules_);
  return *string_rest_;
}

Term JsonSyntax::string_other_than(const std::vector<Member>& members) {
  std::vector<std::u32string> names;
  std::u32string used;
  for (const Member& member : members) used += names.emplace_back(code_points(member.name));
  std::ranges::sort(names);
  const CharSet alphabet = CharSet::of(used) & plain_chars();
  return rules_.add({{rules_.text("\""), rest_other_than(names, 0, alphabet)}});
}

// `names` are sorted, and all start with what is done. Each character that leaves them has a rule
// that all places share, so that no place takes a scan of the whole vocabulary.
Term JsonSyntax::rest_other_than(std::span<const std::u32string> names, std::size_t done,
                                 const CharSet& alphabet) {
  Alternatives ways;
  if (names.front().size() > done) ways.push_back({rules_.text("\"")});
  std::u32string staying;
  for (auto first = names.begin(); first != names.end();) {
    const char32_t next = (*first)[done];  // A name that ends here has 0.
    const auto last =
        std::find_if(first, names.end(), [&](auto& one) { return one[done] != next; });
    staying += next;
    if (alphabet.contains(next) && done < kMaxDepth) {
      rules_.count_scan(CharSet::of(next), CharSet::all());
      ways.push_back(
          {Rules::one_of(CharSet::of(next)), rest_other_than({first, last}, done + 1, alphabet)});
    }
    first = last;
  }
  const auto leave_by = [&](const CharSet& chars) {
    return Terms{rules_.add({{Rules::one_of(chars), string_rest()}})};
  };
  Alternatives leaving{leave_by(plain_chars() - alphabet)};
  const CharSet unused = alphabet - CharSet::of(staying);
  for (const auto& [first, last] : unused.ranges()) {
    for (char32_t one = first; one <= last; ++one) leaving.push_back(leave_by(CharSet::of(one)));
  }
  ways.push_back({rules_.add(std::move(leaving))});
  return rules_.add(std::move(ways));
}

Term JsonSyntax::member(const Term& name, const Term& value) {
  const Term rest = rules_.add({{rules_.text(":"), value}, {rules_.text(": "), value}});
  return rules_.add({{name, rest}});
}

// Built from the end. A rule stands for a place among the members and, where the count matters, for
// how many have been written.
Term JsonSyntax::object(const Object& object) {
  const int listed = static_cast<int>(object.members.size());
  Count count = object.count;
  if (count.min <= std::ranges::count_if(object.members, &Member::is_required)) count.min = 0;
  if (count.max >= listed && !object.further) count.max = kUnbounded;
  const int counted = std::min(listed, count.max == kUnbounded ? count.min : count.max);

  // By how many are written: all that follows, starting with a member.
  std::vector<Term> next(counted + 1, rules_.add({}));
  for (int done = 0; object.further && done <= counted; ++done) {
    // Further names may repeat, and then count as one.
    if (done >= count.max || count.min - done > 1) continue;
    const Term rest = rest_of_list(*object.further, after(count, done + 1), braces_);
    next[done] = rules_.add({{*object.further, rest}});
  }
  bool may_close = true;
  const auto rest_after = [&](std::string_view mark, int done) {
    Alternatives ways{{rules_.text(mark), braces_.gap, next[done]}};
    if (may_close && done >= count.min) ways.push_back(braces_.close);
    if (mark == "{" && ways.size() > 1) ways.back().insert(ways.back().begin(), rules_.text(mark));
    return rules_.add(std::move(ways));
  };
  for (int place = listed - 1; place >= 0; --place) {
    const Member& member = object.members[place];
    const std::string name = as_json(member.name);
    for (int done = 0; done <= std::min(place, counted); ++done) {
      Alternatives ways;
      if (done < count.max) {
        const Term rest = rest_after(",", std::min(done + 1, counted));
        ways = {{rules_.text(name + ":"), member.value, rest},
                {rules_.text(name + ": "), member.value, rest}};
      }
      if (!member.is_required) ways.push_back({next[done]});
      next[done] = rules_.add(std::move(ways));
    }
    may_close &= !member.is_required;
  }
  return rest_after("{", 0);
}

Term JsonSyntax::array(const Array& array) {
  const auto& [min, max] = array.count;
  std::vector<Term> items = array.first_items;
  if (items.empty()) items.push_back(*array.further);
  items.resize(std::min<std::size_t>(items.size(), max));

  int done = static_cast<int>(items.size());
  Term rest =
      rest_of_list(array.further.value_or(rules_.add({})), after(array.count, done), squares_);
  if (done == 0) return rules_.add({{rules_.text("["), rest}});
  while (done-- > 0) {
    Alternatives ways{{rules_.text(done == 0 ? "[" : ","), squares_.gap, items[done], rest}};
    if (done >= min) ways.push_back(squares_.close);
    if (done == 0 && min == 0) ways.back().insert(ways.back().begin(), rules_.text("["));
    rest = rules_.add(std::move(ways));
  }
  return rest;
}

// Each element with a comma before it, and then the closing bracket. Counts are built from powers
// of two, so that a large one takes few rules.
Term JsonSyntax::rest_of_list(const Term& element, Count count, const Brackets& brackets) {
  if (count.min > count.max) return rules_.add({});
  const Terms step{rules_.text(","), brackets.gap, element};
  std::vector<Term> blocks{rules_.add({step})};
  const auto block = [&](int power) {
    while (std::ssize(blocks) <= power)
      blocks.push_back(rules_.add({{blocks.back(), blocks.back()}}));
    return blocks[power];
  };
  std::map<unsigned, Term> known{{1, rules_.add({brackets.close})}};
  const std::function<Term(unsigned)> fewer_than = [&](unsigned limit) {
    if (const auto found = known.find(limit); found != known.end()) return found->second;
    const unsigned half = std::bit_floor(limit - 1);
    const Term rule =
        rules_.add({{fewer_than(half)}, {block(std::countr_zero(half)), fewer_than(limit - half)}});
    return known[limit] = rule;
  };

  Term rest;
  if (count.max == kUnbounded) {
    rest = rules_.declare();
    rules_.define(rest, {brackets.close, {step[0], step[1], element, rest}});
  } else {
    rest = fewer_than(count.max - count.min + 1);
  }
  for (int power = 0; count.min >> power != 0; ++power) {
    if ((count.min >> power & 1) != 0) rest = rules_.add({{block(power), rest}});
  }
  return rest;
}

}  // namespace weft::grammar
