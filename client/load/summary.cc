#include "weft/client/load/summary.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <utility>

namespace weft::load {
namespace {

double milliseconds(Clock::duration duration) {
  return std::chrono::duration<double, std::milli>(duration).count();
}

std::vector<Failure> failures_of(const Run& run) {
  std::map<std::string, int> counts;
  for (const Outcome& outcome : run.outcomes) {
    if (outcome.failed()) ++counts[outcome.error.substr(0, outcome.error.find('\n'))];
  }
  std::vector<Failure> failures;
  failures.reserve(counts.size());
  for (const auto& [cause, count] : counts) failures.push_back({cause, count});
  std::ranges::stable_sort(failures, std::greater(), &Failure::count);
  return failures;
}

}  // namespace

Samples::Samples(std::vector<double> values) : sorted_(std::move(values)) {
  std::ranges::sort(sorted_);
}

std::optional<double> Samples::mean() const {
  if (sorted_.empty()) return std::nullopt;
  return std::reduce(sorted_.begin(), sorted_.end()) / static_cast<double>(sorted_.size());
}

std::optional<double> Samples::percentile(double percent) const {
  if (sorted_.empty()) return std::nullopt;
  const double place = percent / 100 * static_cast<double>(sorted_.size() - 1);
  const auto below = static_cast<size_t>(place);
  const size_t above = std::min(below + 1, sorted_.size() - 1);
  return std::lerp(sorted_[below], sorted_[above], place - std::floor(place));
}

Summary summarize(std::span<const PlannedRequest> plan, const Run& run) {
  Summary summary{.seconds = run.seconds, .most_open = run.most_open, .failures = failures_of(run)};
  std::vector<double> first_token, between_tokens, per_token, latency;
  for (size_t i = 0; i < plan.size(); ++i) {
    const Outcome& outcome = run.outcomes[i];
    ++(outcome.failed() ? summary.failed : summary.completed);
    if (outcome.failed()) continue;

    const auto& arrivals = outcome.arrivals;
    const TokenCounts tokens = outcome.usage.value_or(TokenCounts{
        .input = plan[i].prefix.length + plan[i].rest.length, .output = std::ssize(arrivals)});
    summary.tokens.input += tokens.input;
    summary.tokens.cached += tokens.cached;
    summary.tokens.output += tokens.output;
    if (!outcome.usage) ++summary.without_usage;
    if (tokens.output != plan[i].output_len) ++summary.other_length;

    first_token.push_back(milliseconds(arrivals.front() - outcome.sent));
    latency.push_back(milliseconds(*outcome.finished - outcome.sent));
    for (size_t next = 1; next < arrivals.size(); ++next) {
      between_tokens.push_back(milliseconds(arrivals[next] - arrivals[next - 1]));
    }
    if (tokens.output > 1) {
      per_token.push_back((latency.back() - first_token.back()) /
                          static_cast<double>(tokens.output - 1));
    }
  }
  summary.first_token_ms = Samples(std::move(first_token));
  summary.between_tokens_ms = Samples(std::move(between_tokens));
  summary.per_token_ms = Samples(std::move(per_token));
  summary.latency_ms = Samples(std::move(latency));
  return summary;
}

}  // namespace weft::load
