// Deterministic automata over code points. Patterns, formats, lengths and bounds all become one,
// so that any of them can hold together.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "weft/engine/grammar/char_set.h"
#include "weft/engine/grammar/limits.h"

namespace weft::grammar {

// Any `min` to `max` of some characters.
struct Run {
  CharSet chars{};
  int min = 0;
  int max = kUnbounded;

  auto operator<=>(const Run&) const = default;
};

// It starts in state 0. Every other state can reach one that accepts.
struct Automaton {
  struct Edge {
    int to = 0;
    CharSet chars{};

    auto operator<=>(const Edge&) const = default;
  };

  struct State {
    bool accepts = false;
    std::vector<Edge> edges{};
    std::optional<Run> rest{};  // In place of the two above. Only with_length() makes these.

    auto operator<=>(const State&) const = default;
  };

  std::vector<State> states{};

  static Automaton of_any_text() { return {{{.accepts = true, .edges = {{0, CharSet::all()}}}}}; }
  bool accepts(std::u32string_view text) const;
};

// Builds an automaton from its states as they are reached. The caller knows each by a key.
using StateKey = std::vector<int>;
using IndexOf = std::function<int(const StateKey&)>;
Automaton explore(const StateKey& start, Effort& effort,
                  const std::function<Automaton::State(const StateKey&, const IndexOf&)>& describe);

Automaton intersection(const Automaton& a, const Automaton& b, Effort& effort);
Automaton complement(const Automaton& automaton, Effort& effort);

struct Lengths {
  int min = 0;
  int max = kUnbounded;
  // Where a maximum has to be counted, drops the texts with more than this before their last run.
  int max_before_run = kUnbounded;
};

// The texts of those lengths. Where the rest of a text is a long run, it takes a single state.
Automaton with_length(const Automaton& automaton, const Lengths& lengths, Effort& effort);

}  // namespace weft::grammar
