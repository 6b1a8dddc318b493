#include "weft/engine/grammar/automaton.h"

#include <algorithm>
#include <map>
#include <numeric>

namespace weft::grammar {
namespace {

using Edge = Automaton::Edge;
using State = Automaton::State;

constexpr int kNowhere = -1;

// Leads each edge to `place(edge.to)`, and joins those that then end alike.
State redirected(const State& state, const std::function<int(int)>& place) {
  std::map<int, std::vector<CharSet::Range>> by_target;
  for (const auto& [to, chars] : state.edges) {
    const int target = chars.empty() ? kNowhere : place(to);
    if (target == kNowhere) continue;
    auto& ranges = by_target[target];
    ranges.insert(ranges.end(), chars.ranges().begin(), chars.ranges().end());
  }
  State result{.accepts = state.accepts, .rest = state.rest};
  for (auto& [to, ranges] : by_target) result.edges.push_back({to, CharSet(std::move(ranges))});
  return result;
}

std::vector<bool> live_states(const std::vector<State>& states) {
  std::vector<std::vector<int>> sources(states.size());
  std::vector<int> found;
  for (int from = 0; from < std::ssize(states); ++from) {
    for (const auto& [to, chars] : states[from].edges) {
      if (!chars.empty()) sources[to].push_back(from);
    }
    if (states[from].accepts || states[from].rest) found.push_back(from);
  }
  std::vector<bool> live(states.size());
  while (!found.empty()) {
    const int state = found.back();
    found.pop_back();
    if (!live[state]) found.insert(found.end(), sources[state].begin(), sources[state].end());
    live[state] = true;
  }
  return live;
}

// Drops the dead ends, and merges the states that plainly act alike. That is not always the least
// automaton, but takes a few passes where the least takes as many as the longest chain has states.
Automaton reduced(const std::vector<State>& states) {
  constexpr int kPasses = 3;
  const int count = static_cast<int>(states.size());
  const std::vector<bool> live = live_states(states);
  std::vector<int> merged_into(count);
  std::iota(merged_into.begin(), merged_into.end(), 0);
  const auto survivor = [&](int state) {
    while (merged_into[state] != state) state = merged_into[state];
    return live[state] ? state : kNowhere;
  };
  for (int pass = 0; pass < kPasses; ++pass) {
    std::map<State, int> seen;
    for (int state = count - 1; state >= 0; --state) {
      if (survivor(state) != state) continue;
      const State plain = redirected(states[state], survivor);
      const State looped = redirected(plain, [&](int to) { return to == state ? count : to; });
      const int twin = seen.try_emplace(plain, state).first->second;
      merged_into[state] = twin != state ? twin : seen.try_emplace(looped, state).first->second;
    }
  }

  Automaton result;
  std::vector<int> order{live[0] ? survivor(0) : 0};
  std::vector<int> index(count, kNowhere);
  index[order[0]] = 0;
  while (result.states.size() < order.size()) {
    result.states.push_back(redirected(states[order[result.states.size()]], [&](int to) {
      to = survivor(to);
      if (to == kNowhere) return to;
      if (index[to] == kNowhere) {
        index[to] = static_cast<int>(order.size());
        order.push_back(to);
      }
      return index[to];
    }));
  }
  return result;
}

int plus(int bound, int more) {
  return bound == kUnbounded ? bound : bound + more;
}

// By state, all that can follow it, if that is one run.
std::vector<std::optional<Run>> runs_of(const Automaton& automaton) {
  std::vector<std::optional<Run>> runs(automaton.states.size());
  for (int from = static_cast<int>(runs.size()) - 1; from >= 0; --from) {
    const State& state = automaton.states[from];
    if (state.edges.size() != 1) continue;
    const auto& [to, chars] = state.edges.front();
    std::optional<Run> after = runs[to];
    if (automaton.states[to].edges.empty()) after = Run{chars, 0, 0};
    if (to == from && state.accepts) after = Run{chars};
    if (!after || after->chars != chars || (state.accepts && after->min > 0)) continue;
    runs[from] = Run{chars, state.accepts ? 0 : after->min + 1, plus(after->max, 1)};
  }
  return runs;
}

}  // namespace

bool Automaton::accepts(std::u32string_view text) const {
  const State* state = &states.front();
  for (const char32_t next : text) {
    const auto takes = [&](const Edge& edge) { return edge.chars.contains(next); };
    const auto edge = std::ranges::find_if(state->edges, takes);
    if (edge == state->edges.end()) return false;
    state = &states[edge->to];
  }
  return state->accepts;
}

Automaton explore(const StateKey& start, Effort& effort,
                  const std::function<State(const StateKey&, const IndexOf&)>& describe) {
  std::map<StateKey, int> indices;
  std::vector<const StateKey*> keys;
  const IndexOf index_of = [&](const StateKey& key) {
    effort.spend(key.size() / 8);
    const auto [entry, is_new] = indices.try_emplace(key, static_cast<int>(keys.size()));
    if (is_new) keys.push_back(&entry->first);
    if (keys.size() > kMaxAutomatonStates) {
      throw Refusal("it needs an automaton of more than " + std::to_string(kMaxAutomatonStates) +
                    " states; use smaller repeats or lengths");
    }
    return entry->second;
  };
  index_of(start);
  std::vector<State> states;
  while (states.size() < keys.size()) {
    states.push_back(describe(*keys[states.size()], index_of));
    // For what reduced() does with it.
    for (const Edge& edge : states.back().edges) effort.spend(16 + edge.chars.ranges().size());
  }
  return reduced(states);
}

Automaton intersection(const Automaton& a, const Automaton& b, Effort& effort) {
  return explore({0, 0}, effort, [&](const StateKey& key, const IndexOf& index_of) {
    const State& ours = a.states[key[0]];
    const State& theirs = b.states[key[1]];
    State state{.accepts = ours.accepts && theirs.accepts};
    for (const Edge& one : ours.edges) {
      for (const Edge& other : theirs.edges) {
        effort.spend((one.chars.ranges().size() + other.chars.ranges().size()) / 16);
        CharSet chars = one.chars & other.chars;
        if (!chars.empty()) state.edges.push_back({index_of({one.to, other.to}), std::move(chars)});
      }
    }
    return state;
  });
}

Automaton complement(const Automaton& automaton, Effort& effort) {
  return explore({0}, effort, [&](const StateKey& key, const IndexOf& index_of) {
    State state = key[0] == kNowhere ? State{} : automaton.states[key[0]];
    state.accepts = !state.accepts;
    std::vector<CharSet::Range> taken;
    for (Edge& edge : state.edges) {
      taken.insert(taken.end(), edge.chars.ranges().begin(), edge.chars.ranges().end());
      edge.to = index_of({edge.to});
    }
    state.edges.push_back({index_of({kNowhere}), ~CharSet(std::move(taken))});
    return state;
  });
}

Automaton with_length(const Automaton& automaton, const Lengths& lengths, Effort& effort) {
  // A shorter run costs less as states.
  constexpr int kLongRun = 3;
  const std::vector<std::optional<Run>> runs = runs_of(automaton);
  const bool has_max = lengths.max != kUnbounded;
  return explore({0, 0}, effort, [&](const StateKey& key, const IndexOf& index_of) -> State {
    const int length = key[1];
    if (std::optional<Run> run = runs[key[0]]) {
      run->min = std::max(run->min, lengths.min - length);
      run->max = std::min(run->max, plus(lengths.max, -length));
      if (run->min > run->max) return {};
      if ((run->max == kUnbounded ? run->min : run->max) >= kLongRun) return {.rest = run};
    }
    State state = automaton.states[key[0]];
    state.accepts &= length >= lengths.min;
    const bool is_too_long = !runs[key[0]] && length >= lengths.max_before_run;
    if (has_max && (length == lengths.max || is_too_long)) state.edges.clear();
    for (Edge& edge : state.edges) {
      edge.to = index_of({edge.to, has_max ? length + 1 : std::min(length + 1, lengths.min)});
    }
    return state;
  });
}

}  // namespace weft::grammar
