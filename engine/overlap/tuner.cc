#include "weft/engine/overlap/tuner.h"

#include <algorithm>
#include <iterator>
#include <limits>
#include <set>

#include "weft/engine/overlap/race.h"

namespace weft {
namespace {

using Clock = std::chrono::steady_clock;

// The embedding and three layers: enough that filling and draining the pipeline, which a whole
// model does once, does not decide the race.
constexpr int kTrialStages = 7;
// A cut's gain shrinks with the step, so smaller ones are not cut after this many sizes without
// one.
constexpr int kSizesWithoutCut = 2;

// Drops the entries that repeat the one before.
Tactics::Table merged(Tactics::Table table) {
  for (auto entry = std::next(table.begin()); entry != table.end();) {
    entry = entry->second == std::prev(entry)->second ? table.erase(entry) : std::next(entry);
  }
  return table;
}

class Tuner {
 public:
  explicit Tuner(const TuningTask& task) : task_(task) {}

  bool complete() const { return complete_; }

  // Ends once `time_share` of the limit has passed since the tuner was made.
  Tactics::Table tune(int max_tokens, bool graph, double time_share) {
    graph_ = graph;
    time_limit_ = task_.time_limit * time_share;
    std::set<int, std::greater<>> sizes{max_tokens};
    for (int tokens = 1; tokens < max_tokens; tokens *= 2) sizes.insert(tokens);
    sizes.insert(std::clamp(task_.options.min_tokens, 1, max_tokens));

    Tactics::Table table;
    for (int most = max_tokens, without_cut = 0; const int tokens : sizes) {
      OverlapOptions options = task_.options;
      if (!options.schedule && without_cut >= kSizesWithoutCut) options.schedule = Schedule::kOff;
      table[tokens] = choose(tokens, most, candidates(options, tokens, task_.hardware));
      without_cut = table[tokens].schedule == Schedule::kOff ? without_cut + 1 : 0;
      most = tokens - 1;
    }
    return merged(table);
  }

 private:
  // For the steps of `tokens` up to `most`.
  Tactic choose(int tokens, int most, const std::vector<Tactic>& field) {
    if (field.size() == 1) return field.front();
    // Tiles and waves make speed jump with size: just past a round one it is at its worst.
    const std::set<int> others{std::min(tokens + 1, most), (tokens + most) / 2 + 1, most};
    Finalist choice{field.front()};
    for (const Finalist& finalist : race(field, task_.hardware, stopwatch(tokens))) {
      const auto holds_at = [&](int size) {
        return size == tokens || size > most ||
               keeps_up(field.front(), finalist.tactic, stopwatch(size));
      };
      if (!std::ranges::all_of(others, holds_at)) continue;
      choice = finalist;
      break;
    }
    if (task_.on_choice && !time_is_up()) {
      task_.on_choice({.tokens = tokens, .tactic = choice.tactic, .graph = graph_}, choice.speedup);
    }
    return choice.tactic;
  }

  Stopwatch stopwatch(int tokens) {
    return [this, tokens](const Tactic& tactic, int repeats) {
      if (time_is_up()) {
        complete_ = false;
        return std::numeric_limits<double>::infinity();
      }
      return std::ranges::max(task_.time({.tokens = tokens,
                                          .tactic = tactic,
                                          .stages = kTrialStages,
                                          .repeats = repeats,
                                          .graph = graph_}));
    };
  }

  bool time_is_up() const { return Clock::now() - start_ > time_limit_; }

  const TuningTask& task_;
  Clock::time_point start_ = Clock::now();
  std::chrono::duration<double> time_limit_{};
  bool graph_ = false;
  bool complete_ = true;
};

}  // namespace

Tactics untuned_tactics(const OverlapOptions& options, Hardware hardware) {
  Tactics::Table table;
  for (const int tokens : {1, std::max(options.min_tokens, 1)}) {
    table[tokens] = candidates(options, tokens, hardware).front();
  }
  return {.eager = merged(table)};
}

Tuning tune(const TuningTask& task) {
  Tuner tuner(task);
  Tactics tactics;
  if (task.max_graph_tokens > 0) tactics.graph = tuner.tune(task.max_graph_tokens, true, 0.5);
  tactics.eager = tuner.tune(task.max_tokens, false, 1);
  return {tactics, tuner.complete()};
}

}  // namespace weft
