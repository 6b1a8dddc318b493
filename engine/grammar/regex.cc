#include "weft/engine/grammar/regex.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <ranges>
#include <utility>

#include "weft/engine/grammar/regex_parser.h"

namespace weft::grammar {
namespace {

// Thompson's construction, built from the end, so that a lookahead finds all that follows it.
class Nfa {
 public:
  explicit Nfa(Effort& effort) : effort_(effort) {
    add({.kind = Kind::kAccept});
    add({.next = {kAccept, kAnyChar}});
    add({.kind = Kind::kChars, .next = {kAnyText}, .chars = CharSet::all()});
  }

  Automaton matching(const RegexNode& regex) { return determinize(build(regex, kAccept, {})); }

  Automaton containing(const RegexNode& regex) {
    const int start = add({.next = {build(regex, kAnyText, {})}});
    const int skip = add({.kind = Kind::kChars, .next = {start}, .chars = CharSet::all()});
    states_[start].next.push_back(skip);
    return determinize(start);
  }

 private:
  enum class Kind : std::uint8_t { kFork, kChars, kAtStart, kPastStart, kAtEnd, kAccept };

  struct State {
    Kind kind = Kind::kFork;
    std::vector<int> next{};
    CharSet chars{};
  };

  struct Context {
    bool is_negated = false;  // Then what any dialect matches has to be ruled out.
    bool is_in_loop = false;
  };

  static constexpr int kAccept = 0;
  static constexpr int kAnyText = 1;
  static constexpr int kAnyChar = 2;

  int add(State state) {
    effort_.spend(16 + state.chars.ranges().size());
    states_.push_back(std::move(state));
    return static_cast<int>(states_.size()) - 1;
  }

  // Returns the state from which a match of `node` leads to `next`.
  int build(const RegexNode& node, int next, Context context) {
    effort_.spend(0);
    switch (node.kind) {
      case RegexNode::Kind::kChars:
        return add({Kind::kChars, {next}, context.is_negated ? node.possible : node.sure});
      case RegexNode::Kind::kSequence:
        for (const RegexNode& part : node.parts | std::views::reverse) {
          next = build(part, next, context);
        }
        return next;
      case RegexNode::Kind::kChoice: {
        State fork;
        for (const RegexNode& part : node.parts) fork.next.push_back(build(part, next, context));
        return add(std::move(fork));
      }
      case RegexNode::Kind::kRepeat:
        return build_repeat(node, next, context);
      case RegexNode::Kind::kStart:
        return add({Kind::kAtStart, {next}});
      case RegexNode::Kind::kEnd: {
        const int end = add({Kind::kAtEnd, {next}});
        // Python's $ also matches before a last newline.
        if (!context.is_negated) return end;
        return add({.next = {end, add({Kind::kChars, {kAccept}, CharSet::of('\n')})}});
      }
      case RegexNode::Kind::kAhead:
      case RegexNode::Kind::kNotAhead:
        break;
    }
    return build_lookahead(node, next, context);
  }

  int build_repeat(const RegexNode& node, int next, Context context) {
    const RegexNode& part = node.parts.front();
    int start = next;
    if (node.max == kUnbounded) {
      start = add({});
      const int body = build(part, start, {context.is_negated, /*is_in_loop=*/true});
      states_[start].next = {body, next};
    } else {
      for (int i = node.min; i < node.max; ++i) {
        start = add({.next = {build(part, start, context), next}});
      }
    }
    for (int i = 0; i < node.min; ++i) start = build(part, start, context);
    return start;
  }

  int build_lookahead(const RegexNode& node, int next, Context context) {
    if (context.is_in_loop) throw Refusal("lookahead inside *, + or {n,} is not supported");
    const bool negates = node.kind == RegexNode::Kind::kNotAhead;
    const int ahead = build(node.parts.front(), kAnyText, {context.is_negated != negates});
    State fork;
    for (const bool at_start : {true, false}) {
      Automaton condition = determinize(ahead, at_start);
      if (negates) condition = complement(condition, effort_);
      const int both = embed(intersection(condition, determinize(next, at_start), effort_));
      fork.next.push_back(add({at_start ? Kind::kAtStart : Kind::kPastStart, {both}}));
    }
    return add(std::move(fork));
  }

  int embed(const Automaton& automaton) {
    const int first = static_cast<int>(states_.size());
    states_.resize(first + automaton.states.size());
    for (int fork = first; const Automaton::State& state : automaton.states) {
      std::vector<int> next;
      if (state.accepts) next.push_back(kAccept);
      for (const auto& [to, chars] : state.edges) {
        next.push_back(add({Kind::kChars, {first + to}, chars}));
      }
      states_[fork++].next = std::move(next);
    }
    return first;
  }

  // The states that take a character or accept, of those that `seeds` reach without one.
  StateKey closure(const std::vector<int>& seeds, bool at_start) {
    ++visit_;
    visits_.resize(2 * states_.size());
    std::vector<std::pair<int, bool>> open;
    open.reserve(seeds.size());
    for (const int seed : seeds) open.emplace_back(seed, false);
    StateKey key;
    while (!open.empty()) {
      effort_.spend(0);
      const auto [index, has_ended] = open.back();
      open.pop_back();
      if (std::exchange(visits_[2 * index + has_ended], visit_) == visit_) continue;
      if (index == kAnyText && !has_ended) return {kAccept, kAnyChar};
      const State& state = states_[index];
      if (state.kind == Kind::kAccept || (state.kind == Kind::kChars && !has_ended)) {
        key.push_back(index);
      }
      const Kind barred = at_start ? Kind::kPastStart : Kind::kAtStart;
      if (state.kind == Kind::kChars || state.kind == barred) continue;
      for (const int next : state.next) {
        open.emplace_back(next, has_ended || state.kind == Kind::kAtEnd);
      }
    }
    std::ranges::sort(key);
    key.erase(std::ranges::unique(key).begin(), key.end());
    return key;
  }

  // For each set of states that some character leads to, those characters.
  std::map<std::vector<int>, std::vector<CharSet::Range>> moves_from(const StateKey& key) {
    std::vector<char32_t> cuts;
    for (const int index : key) {
      effort_.spend(states_[index].chars.ranges().size());
      for (const auto& [first, last] : states_[index].chars.ranges()) {
        cuts.insert(cuts.end(), {first, last + 1});
      }
    }
    std::ranges::sort(cuts);
    cuts.erase(std::ranges::unique(cuts).begin(), cuts.end());
    std::map<std::vector<int>, std::vector<CharSet::Range>> moves;
    for (std::size_t i = 1; i < cuts.size(); ++i) {
      effort_.spend(key.size() / 4);
      std::vector<int> seeds;
      for (const int index : key) {
        if (states_[index].chars.contains(cuts[i - 1])) seeds.push_back(states_[index].next[0]);
      }
      if (!seeds.empty()) moves[seeds].push_back({cuts[i - 1], cuts[i] - 1});
    }
    return moves;
  }

  Automaton determinize(int start, bool at_start = true) {
    const auto describe = [&](const StateKey& key, const IndexOf& index_of) {
      Automaton::State state{.accepts = !key.empty() && key.front() == kAccept};
      for (auto& [seeds, ranges] : moves_from(key)) {
        state.edges.push_back({index_of(closure(seeds, false)), CharSet(std::move(ranges))});
      }
      return state;
    };
    return explore(closure({start}, at_start), effort_, describe);
  }

  Effort& effort_;
  std::vector<State> states_;
  std::vector<int> visits_;
  int visit_ = 0;
};

}  // namespace

Automaton texts_matching(std::string_view pattern, Effort& effort) {
  return Nfa(effort).matching(parse_regex(pattern, effort));
}

Automaton texts_containing(std::string_view pattern, Effort& effort) {
  return Nfa(effort).containing(parse_regex(pattern, effort));
}

}  // namespace weft::grammar
