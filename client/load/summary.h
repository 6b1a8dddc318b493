// The arithmetic of `weft bench serve`: from each request's times to totals and percentiles.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "weft/client/load/run.h"

namespace weft::load {

// Each statistic is nothing if there are no samples.
class Samples {
 public:
  Samples() = default;
  explicit Samples(std::vector<double> values);

  std::optional<double> mean() const;
  // From 0 to 100. Interpolates between neighbours, as numpy does.
  std::optional<double> percentile(double percent) const;

 private:
  std::vector<double> sorted_;
};

struct Failure {
  std::string cause;
  int count;
};

// A failed request adds to `seconds` and to the failures, and to nothing else.
struct Summary {
  double seconds = 0;
  int most_open = 0;
  int completed = 0;
  int failed = 0;
  std::vector<Failure> failures{};  // The commonest first.
  // Completed requests whose answer's length is not the planned one.
  int other_length = 0;
  // Those that the server did not count. They count as planned, with a token for each arrival.
  int without_usage = 0;
  TokenCounts tokens{};

  Samples first_token_ms{};
  Samples between_tokens_ms{};  // Every gap between two arrivals of an answer.
  Samples per_token_ms{};       // For each answer, the mean over its tokens after the first.
  Samples latency_ms{};
};

Summary summarize(std::span<const PlannedRequest> plan, const Run& run);

}  // namespace weft::load
