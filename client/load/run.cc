#include "weft/client/load/run.h"

#include <algorithm>

namespace weft::load {
namespace {

using Seconds = std::chrono::duration<double>;

constexpr std::chrono::seconds kLongestWait{1};

// A stream that closes in good order has not succeeded for that.
void judge(Outcome& outcome) {
  if (outcome.failed()) return;
  if (!outcome.finished) {
    outcome.error = "the stream ended before the answer did";
  } else if (outcome.arrivals.empty() || (outcome.usage && outcome.usage->output < 1)) {
    outcome.error = "the answer has no tokens";
  }
}

}  // namespace

Run run_load(Target& target, std::span<const PlannedRequest> plan, int max_concurrency,
             const std::function<void(int)>& on_progress) {
  Run run{.outcomes = std::vector<Outcome>(plan.size())};
  const Clock::time_point start = Clock::now();
  for (int sent = 0, ended = 0; ended < std::ssize(plan);) {
    const Clock::time_point now = Clock::now();
    Clock::time_point until = now + kLongestWait;
    if (sent < std::ssize(plan) && sent - ended < max_concurrency) {
      const auto due = start + std::chrono::ceil<Clock::duration>(Seconds(plan[sent].due_seconds));
      until = std::min(until, due);
      if (due <= now) {
        target.send(plan[sent], run.outcomes[sent]);
        run.most_open = std::max(run.most_open, ++sent - ended);
      }
    }
    const int newly_ended = target.wait(until);
    ended += newly_ended;
    if (newly_ended > 0 && on_progress) on_progress(ended);
  }
  run.seconds = Seconds(Clock::now() - start).count();
  std::ranges::for_each(run.outcomes, judge);
  return run;
}

}  // namespace weft::load
