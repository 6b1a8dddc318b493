#include "weft/client/load/workload.h"

#include <algorithm>
#include <cmath>

namespace weft::load {
namespace {

int draw_length(int mean, double range_ratio, std::mt19937_64& random) {
  const int range = static_cast<int>(std::lround(mean * range_ratio));
  return std::uniform_int_distribution(std::max(1, mean - range), mean + range)(random);
}

double draw_gap(double burstiness, std::mt19937_64& random) {
  if (std::isinf(burstiness)) return 1;
  // A very bursty gap can round to zero, which could not be scaled.
  return std::max(std::gamma_distribution(burstiness, 1 / burstiness)(random), 1e-12);
}

}  // namespace

std::vector<PlannedRequest> plan_requests(const WorkloadOptions& options, std::mt19937_64& random) {
  const RandomTokens prefix{options.prefix_len, random()};
  std::vector<PlannedRequest> plan(options.num_prompts);
  for (PlannedRequest& request : plan) {
    request = {.prefix = prefix,
               .rest = {draw_length(options.input_len, options.range_ratio, random), random()},
               .output_len = draw_length(options.output_len, options.range_ratio, random)};
  }
  if (plan.size() < 2) return plan;
  for (size_t i = 1; i < plan.size(); ++i) {
    plan[i].due_seconds = plan[i - 1].due_seconds + draw_gap(options.burstiness, random);
  }
  const double scale = (options.num_prompts - 1) / options.request_rate / plan.back().due_seconds;
  for (PlannedRequest& request : plan) request.due_seconds *= scale;
  return plan;
}

std::vector<int> draw_prompt(const PlannedRequest& request, int vocabulary) {
  std::vector<int> prompt;
  prompt.reserve(request.prefix.length + request.rest.length);
  for (const RandomTokens& part : {request.prefix, request.rest}) {
    std::mt19937_64 random(part.seed);
    for (int i = 0; i < part.length; ++i) prompt.push_back(static_cast<int>(random() % vocabulary));
  }
  return prompt;
}

}  // namespace weft::load
