// Which requests a load has, and when each is due. It follows from the options and a seed alone.
#pragma once

#include <cstdint>
#include <limits>
#include <random>
#include <vector>

namespace weft::load {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

// The defaults are those of `vllm bench serve`.
struct WorkloadOptions {
  int num_prompts = 1000;
  int input_len = 1024;  // In tokens, after the prefix.
  int output_len = 128;
  double range_ratio = 0;           // Both lengths vary by up to this share, either way.
  int prefix_len = 0;               // Tokens that all prompts begin with.
  double request_rate = kInfinity;  // Per second.
  double burstiness = 1;            // The shape of the gamma distribution of the gaps.
};

struct RandomTokens {
  int length = 0;
  uint64_t seed = 0;
};

struct PlannedRequest {
  double due_seconds = 0;
  RandomTokens prefix{};
  RandomTokens rest{};
  int output_len = 0;
};

// The first is due at once. The gaps are scaled so that their mean is exactly that of the rate.
std::vector<PlannedRequest> plan_requests(const WorkloadOptions& options, std::mt19937_64& random);

// The prefix and then the rest, as numbers below `vocabulary`.
std::vector<int> draw_prompt(const PlannedRequest& request, int vocabulary);

}  // namespace weft::load
