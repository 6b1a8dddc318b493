// The parts of the load generator that need no server.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "weft/client/load/event_stream.h"
#include "weft/client/load/summary.h"

namespace weft::load {
namespace {

std::vector<PlannedRequest> planned(const WorkloadOptions& options, uint64_t seed = 1) {
  std::mt19937_64 random(seed);
  return plan_requests(options, random);
}

Clock::time_point at(int ms) {
  return Clock::time_point(std::chrono::milliseconds(ms));
}

TEST(Workload, SpreadsItsGapsAsAGammaDistributionOfItsRate) {
  for (const double burstiness : {0.25, 1.0, kInfinity}) {
    const auto plan =
        planned({.num_prompts = 20'001, .request_rate = 50, .burstiness = burstiness});
    EXPECT_EQ(plan.front().due_seconds, 0);
    EXPECT_NEAR(plan.back().due_seconds, 400, 1e-9);
    double variance = 0;  // Of the gaps, in units of their mean.
    for (size_t i = 1; i < plan.size(); ++i) {
      variance += std::pow(50 * (plan[i].due_seconds - plan[i - 1].due_seconds) - 1, 2) / 20'000;
    }
    EXPECT_NEAR(variance, 1 / burstiness, 0.1 / burstiness + 1e-9);
  }
  EXPECT_EQ(planned({}).back().due_seconds, 0);
}

TEST(Workload, DrawsEveryLengthInItsRangeAndNoEmptyOne) {
  std::set<int> inputs, outputs;
  for (const auto& request : planned({.input_len = 4, .output_len = 1, .range_ratio = 0.5})) {
    inputs.insert(request.rest.length);
    outputs.insert(request.output_len);
  }
  EXPECT_EQ(inputs, (std::set{2, 3, 4, 5, 6}));
  EXPECT_EQ(outputs, (std::set{1, 2}));
}

TEST(Workload, HasPromptsThatShareTheirPrefixAlone) {
  const WorkloadOptions options{.num_prompts = 2, .input_len = 20, .prefix_len = 30};
  const std::vector<int> first = draw_prompt(planned(options)[0], 50'000);
  EXPECT_EQ(first.size(), 50);
  const auto shared_with = [&](const PlannedRequest& request) {
    const std::vector<int> other = draw_prompt(request, 50'000);
    return std::ranges::mismatch(first, other).in1 - first.begin();
  };
  EXPECT_EQ(shared_with(planned(options)[0]), 50);
  EXPECT_EQ(shared_with(planned(options)[1]), 30);
  EXPECT_EQ(shared_with(planned(options, 2)[0]), 0);
}

TEST(Samples, InterpolateBetweenNeighbours) {
  const Samples samples({40, 10, 20, 110, 30});
  EXPECT_EQ(samples.mean(), 42);
  EXPECT_EQ(samples.percentile(0), 10);
  EXPECT_EQ(samples.percentile(50), 30);
  EXPECT_DOUBLE_EQ(*samples.percentile(90), 82);
  EXPECT_EQ(samples.percentile(100), 110);
  EXPECT_FALSE(Samples().mean());
  EXPECT_FALSE(Samples().percentile(50));
}

TEST(Summary, TimesCompletedRequestsAndOnlyCountsFailedOnes) {
  const auto plan = planned({.num_prompts = 5, .input_len = 9, .output_len = 5});
  const Outcome late{.sent = at(0), .arrivals = {at(900), at(999)}, .error = "late\nadvice"};
  const Summary summary =
      summarize(plan, {.outcomes = {{.sent = at(100),
                                     .arrivals = {at(130), at(140), at(170)},
                                     .finished = at(170),
                                     .usage = {{10, 8, 5}}},
                                    {.sent = at(0), .arrivals = {at(50)}, .finished = at(60)},
                                    {.error = "full"},
                                    late,
                                    late}});
  EXPECT_EQ(summary.completed, 2);
  EXPECT_EQ(summary.failed, 3);
  ASSERT_EQ(summary.failures.size(), 2);
  EXPECT_EQ(summary.failures[0].cause, "late");
  EXPECT_EQ(summary.failures[0].count, 2);
  EXPECT_EQ(summary.other_length, 1);
  EXPECT_EQ(summary.without_usage, 1);
  EXPECT_EQ(summary.tokens.input, 10 + 9);
  EXPECT_EQ(summary.tokens.cached, 8);
  EXPECT_EQ(summary.tokens.output, 5 + 1);
  EXPECT_EQ(summary.first_token_ms.mean(), (30 + 50) / 2);
  EXPECT_EQ(summary.between_tokens_ms.mean(), (10 + 30) / 2);
  EXPECT_EQ(summary.per_token_ms.mean(), 40 / 4);
  EXPECT_EQ(summary.latency_ms.mean(), (70 + 60) / 2);
}

TEST(EventStream, FindsTheSameEventsWhereverTheBodyIsCut) {
  const std::string_view body =
      ": ping\n\ndata: a\n\nevent: x\r\ndata:b\r\ndata:  c\r\n\r\ndata: d\r\rdata: unfinished\n";
  for (size_t cut = 0; cut <= body.size(); ++cut) {
    EventStream stream;
    std::vector<std::string> events = stream.add(body.substr(0, cut));
    for (const std::string& event : stream.add(body.substr(cut))) events.push_back(event);
    EXPECT_EQ(events, (std::vector<std::string>{"a", "b\n c", "d"})) << cut;
  }
}

TEST(EventStream, RefusesAnEventWithoutEnd) {
  EXPECT_THROW(EventStream().add(std::string(17 << 20, 'x')), std::runtime_error);
}

}  // namespace
}  // namespace weft::load
