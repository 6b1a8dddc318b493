#include <gtest/gtest.h>

#include <tuple>

#include "weft/server/wire/convert.h"

namespace weft {
namespace {

template <typename T>
T round_trip(const T& value) {
  decltype(to_wire(value)) received;
  EXPECT_TRUE(received.ParseFromString(to_wire(value).SerializeAsString()));
  return from_wire(received);
}

// A structured binding names every member, so a new one fails to compile here until it is sent.
auto members(const ExecutorOptions& options) {
  const auto& [folder, format, dtype, quantization, kv, length, seqs, tokens, logprobs, graphs,
               overlap, deterministic] = options;
  const auto& [schedule, reduce, chunks, ratio, min_tokens, streams, sms] = overlap;
  // The folder does not travel: each worker has its own.
  return std::tuple(format, dtype, quantization, kv, length, seqs, tokens, logprobs, graphs,
                    schedule, reduce, chunks, ratio, min_tokens, streams, sms, deterministic);
}

auto members(const KvBudget& budget) {
  const auto& [utilization, ranks, bytes, swap] = budget;
  return std::tuple(utilization, ranks, bytes, swap);
}

auto members(const GroupOptions& options) {
  const auto& [id, rank, size, sms, link, avoid] = options;
  return std::tuple(id, rank, size, sms, link, avoid);
}

template <typename T>
bool survives(const T& options) {
  return members(round_trip(options)) == members(options);
}

TEST(Wire, StepsAndResultsSurviveTheTrip) {
  const SamplingParams sampling{0.5F, 7, 0.25F, ~0ULL, 2, 0.1F, -1, 2, 1.5F, {{4, -9}, {0, 3}}};
  const Forward forward{1ULL << 40,
                        {{3, sampling, {1, 2}, {3}, {4, 5}, 6}, {}},
                        {{3, 64, {5, 6}, {8, 9}, false}, {1, 9, {}, {}, true}},
                        {{3, 65, {7}, 2}},
                        {{1, 2}, {1, 3}},
                        {{4, 0}},
                        {{5, 6}}};
  const Sample sample{7, {{2, {0xFFFFFFFF, 1}}}};
  const StepResult result{9,
                          {{1, {4, -0.5F}, {{4, -0.5F}, {2, -3}}}, {0, {6, -1}}},
                          {Schedule::kInterleave, 4, true, Reduce::kScatter},
                          {{3, {7, -2}, {{1, -0.25F}}}}};
  EXPECT_EQ(round_trip(forward), forward);
  EXPECT_EQ(round_trip(sample), sample);
  EXPECT_EQ(round_trip(result), result);
  const Tactics tactics{
      {{1, {}}, {512, {Schedule::kSplit, 4, Reduce::kScatter, GemmEngine::kOwn, 116, 0.4, 3, 132}}},
      {{1, {.reduce = Reduce::kPeer}}}};
  const Trial trial{9, tactics.eager.at(512), 7, 5, false, true, true};
  EXPECT_EQ(round_trip(trial), trial);
  EXPECT_EQ(round_trip(tactics), tactics);
}

TEST(Wire, OptionsSurviveTheTripAndZeroIsNotUnset) {
  EXPECT_TRUE(survives(ExecutorOptions{}));
  EXPECT_TRUE(survives(ExecutorOptions{
      "/not/utf-8/\xff", LoadFormat::kDummy, DType::kF32, Quantization::kInt4, KvCacheDType::kFp8,
      1, 2, 3, 4, false, OverlapOptions{Schedule::kOff, Reduce::kNccl, 5, 0.3, 0, 6, 7}, true}));
  EXPECT_TRUE(survives(KvBudget{}));
  EXPECT_TRUE(survives(KvBudget{0.5, 2, 1ULL << 36, 0.25}));
  EXPECT_EQ(round_trip(KvCapacity{3, 4}), (KvCapacity{3, 4}));
  EXPECT_TRUE(survives(GroupOptions{std::string("\0\xff", 2), 1, 2, 3, 4e9, true}));
}

TEST(Wire, RefusesAResultWithUnevenAlternatives) {
  wire::StepResult message;
  message.add_tokens()->add_top_tokens(1);
  EXPECT_THROW(from_wire(message), std::runtime_error);
}

}  // namespace
}  // namespace weft
