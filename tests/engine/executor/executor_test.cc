// Whole steps on ranks that are threads. What the results should be is checked against transformers
// in tests/integration; these tests show that nothing about scheduling changes them, by a single
// bit.
#include "weft/engine/executor/executor.h"

#include "weft/engine/backend/cpu/cpu_device.h"
#include "weft/engine/executor/kv_pool.h"
#include "weft/engine/overlap/tuner.h"
#include "weft/tests/support/errors.h"
#include "weft/tests/support/exchange.h"
#include "weft/tests/support/ranks.h"
#include "weft/tests/support/temp_folder.h"
#include "weft/tests/support/unruly_streams.h"

namespace weft::test {
namespace {

constexpr int kVocab = 101;
constexpr int kBlocks = 8;
constexpr int kSwapBlocks = 2;

struct Step {
  Forward forward;
  Sample sample{};
};

std::vector<TokenId> prompt(int begin, int end) {
  std::vector<TokenId> tokens;
  for (int i = begin; i < end; ++i) tokens.push_back((i * i + 3) % kVocab);
  return tokens;
}

// Prefills that are cut and scored, a step that samples nothing, decode beside prefill, a sequence
// that goes on from a block swapped out and in, and a reused slot.
std::vector<Step> traffic() {
  const SamplingParams greedy{.temperature = 0, .top_logprobs = 5};
  const SamplingParams random{.top_k = 20, .seed = 7, .top_logprobs = 2, .frequency_penalty = 1};
  const auto decode = [](int slot, int position) { return Span{slot, position, {}, {}, true}; };
  return {
      {{0, {{2, greedy}}, {{2, 0, prompt(0, 21), {5}, false}}, {{2, 0, prompt(1, 22), 2}}}},
      {{1,
        {{0, random}},
        {{2, 21, prompt(21, 40), {1}, true}, {0, 0, prompt(50, 59), {3}, true}},
        {{0, 3, prompt(54, 59)}, {2, 21, prompt(22, 40), 1}},
        {},
        {{5, 1}}}},
      {{2, {{1, greedy}}, {{1, 0, prompt(70, 81), {0}, true}, decode(0, 9), decode(2, 40)}}},
      {{3, {}, {decode(0, 10), decode(1, 11), decode(2, 41)}}},
      {{4,
        {{0, greedy}},
        {decode(2, 42), {0, 0, prompt(90, 97), {3}, true}, decode(1, 12)},
        {},
        {},
        {},
        {{1, 6}}}},
      {{5, {}, {decode(1, 13), decode(0, 7), decode(2, 43)}}},
      {{6, {{3, greedy}}, {{3, 32, prompt(32, 40), {6, 7}, true}}}},
  };
}

class ExecutorTest : public testing::Test {
 protected:
  ExecutorTest() {
    folder_.write("config.json", R"({"model_type": "llama", "vocab_size": 101, "hidden_size": 48,
      "intermediate_size": 200, "num_hidden_layers": 2, "num_attention_heads": 6, "head_dim": 8,
      "num_key_value_heads": 2, "attention_bias": true, "mlp_bias": true})");
  }

  // Keeps two steps in flight, as a worker does. Returns what all ranks agree on.
  static std::vector<StepResult> run(const std::vector<Step>& steps, const ExecutorOptions& options,
                                     int ranks, const CpuOptions& cpu = {}) {
    const auto device = make_cpu_device(cpu);
    const std::string id = device->new_group_id();
    Exchange exchange(ranks);
    const auto results = on_ranks(ranks, [&](int rank) {
      const auto group = device->join({.id = id, .rank = rank, .size = ranks});
      Executor executor(*device, *group, options);
      if (PeerGroup* peers = executor.peers()) {
        peers->connect(exchange.all_gather(rank, peers->handle()));
        exchange.wait_for_all();
      }
      executor.start({kBlocks, kSwapBlocks}, untuned_tactics(options.overlap, {ranks}));
      std::vector<StepResult> collected;
      for (std::size_t sent = 0; collected.size() < steps.size();) {
        if (sent == steps.size() || sent - collected.size() == kMaxStepsInFlight) {
          collected.push_back(executor.collect());
        } else {
          executor.forward(steps[sent].forward);
          executor.sample({steps[sent].forward.id, steps[sent].sample.masks});
          ++sent;
        }
      }
      return collected;
    });
    EXPECT_THAT(results, testing::Each(results.front()));
    return results.front();
  }

  std::string refusal(const Step& step) const {
    return error_of([&] { run({step}, options_, 1); });
  }

  TempFolder folder_;
  ExecutorOptions options_{.model_folder = folder_.path(),
                           .load_format = LoadFormat::kDummy,
                           .max_model_len = 64,
                           .max_num_seqs = 4,
                           .max_num_batched_tokens = 32};
};

// Schedule, seam, ranks, chunks, compute streams.
class Schedules : public ExecutorTest,
                  public testing::WithParamInterface<std::tuple<Schedule, Reduce, int, int, int>> {
};

TEST_P(Schedules, GiveTheBitsOfTheUncutStepWhateverTheStreamsDo) {
  const auto [schedule, reduce, ranks, chunks, streams] = GetParam();
  const std::vector<Step> steps = traffic();
  for (const Quantization quantization : {Quantization::kAuto, Quantization::kInt8}) {
    ExecutorOptions options = options_;
    options.quantization = quantization;
    const std::vector<StepResult> uncut = run(steps, options, ranks);

    options.overlap = {
        .schedule = schedule, .reduce = reduce, .chunks = chunks, .compute_streams = streams};
    for (unsigned seed = 0; seed < 2; ++seed) {
      options.graphs = seed == 1;
      const auto results = run(steps, options, ranks,
                               unruly_streams(seed + 2 * static_cast<unsigned>(quantization)));
      for (std::size_t i = 0; i < steps.size(); ++i) {
        EXPECT_EQ(results[i].id, i);
        EXPECT_EQ(results[i].tokens, uncut[i].tokens) << "step " << i;
        EXPECT_EQ(results[i].scores, uncut[i].scores) << "step " << i;
        // Three decoding rows, which a graph pads to four.
        const bool decode_only = i == 3 || i == 5;
        const bool graph = decode_only && *options.graphs;
        int rows = 0;
        for (const Span& span : steps[i].forward.spans) rows += span.size();
        const int most = ceil_div(graph ? 4 : rows, reduce == Reduce::kScatter ? ranks : 1);
        const int cuts = schedule == Schedule::kOff ? 1 : std::min(chunks, most);
        EXPECT_EQ(results[i].execution,
                  (Execution{cuts > 1 ? schedule : Schedule::kOff, cuts, graph, reduce}));
      }
    }
  }
}

using testing::Combine;
using testing::Values;

INSTANTIATE_TEST_SUITE_P(Cut, Schedules,
                         Combine(Values(Schedule::kSplit, Schedule::kInterleave),
                                 Values(Reduce::kNccl), Values(1, 3), Values(2, 4), Values(1, 3)));
INSTANTIATE_TEST_SUITE_P(OtherSeams, Schedules,
                         Combine(Values(Schedule::kOff, Schedule::kSplit, Schedule::kInterleave),
                                 Values(Reduce::kScatter, Reduce::kPeer), Values(2, 3), Values(3),
                                 Values(2)));
INSTANTIATE_TEST_SUITE_P(Uncut, Schedules,
                         Values(std::tuple(Schedule::kOff, Reduce::kNccl, 3, 2, 1)));

TEST_F(ExecutorTest, AnyRankCountGivesTheLogitsOfOneEvenWithEmptyShards) {
  const std::vector<StepResult> whole = run(traffic(), options_, 1);
  for (const int ranks : {2, 4, 7}) {
    const std::vector<StepResult> sharded = run(traffic(), options_, ranks);
    for (std::size_t step = 0; step < whole.size(); ++step) {
      ASSERT_EQ(sharded[step].tokens.size(), whole[step].tokens.size());
      for (std::size_t i = 0; i < whole[step].tokens.size(); ++i) {
        const TokenLogprob expected = whole[step].tokens[i].chosen;
        EXPECT_EQ(sharded[step].tokens[i].chosen.token, expected.token);
        EXPECT_NEAR(sharded[step].tokens[i].chosen.logprob, expected.logprob, 1e-5);
      }
    }
  }
}

TEST_F(ExecutorTest, AFedBackTokenActsAsIfItHadBeenSent) {
  const Forward prefill{0, {{1, {.seed = 3}}}, {{1, 0, prompt(0, 32), {4}, true}}};
  const auto fed_back = run({{prefill}, {{1, {}, {{1, 32, {}, {2}, true}}}}}, options_, 1);
  const TokenId first = fed_back[0].tokens[0].chosen.token;
  EXPECT_EQ(run({{prefill}, {{1, {}, {{1, 32, {first}, {2}, true}}}}}, options_, 1), fed_back);
}

TEST_F(ExecutorTest, CopiedAndSwappedBlocksServeAsTheOriginalsDo) {
  const SamplingParams greedy{.temperature = 0, .top_logprobs = 5};
  const auto go_on = [&](StepId id, BlockId block) {
    return Step{{id, {{0, greedy}}, {{0, 20, prompt(20, 23), {block}, true}}}};
  };
  const std::vector<Step> steps = {
      {{.id = 0, .admissions = {{1}}, .spans = {{1, 0, prompt(0, 20), {4}}}, .copies = {{4, 2}}}},
      {{.id = 1, .swap_outs = {{4, 1}}}},
      go_on(2, 4),
      {{.id = 3,
        .admissions = {{1}},
        .spans = {{1, 0, prompt(40, 60), {4}}},
        .swap_ins = {{1, 7}}}},
      go_on(4, 2),
      go_on(5, 7),
      go_on(6, 4)};
  for (const int ranks : {1, 7}) {
    const auto results = run(steps, options_, ranks, unruly_streams(ranks));
    EXPECT_EQ(results[4].tokens, results[2].tokens);
    EXPECT_EQ(results[5].tokens, results[2].tokens);
    EXPECT_NE(results[6].tokens, results[2].tokens);
  }
}

TEST_F(ExecutorTest, ScoresAreThoseOfSamplingAfterEachPrefix) {
  constexpr int kTokens = 70;  // More than the head takes at once.
  options_.max_model_len = options_.max_num_batched_tokens = kTokens;
  std::vector<Step> steps;
  for (int i = 0; i < kTokens; ++i) {
    const std::vector<BlockId> blocks = {0, 1, 2};
    steps.push_back({{steps.size(),
                      {{0, {.seed = 5, .top_logprobs = 3}}},
                      {{0, i, prompt(i, i + 1), blocks, true}}}});
  }
  std::vector<SampledToken> sampled;
  Scoring scoring{.top_logprobs = 3};
  for (const StepResult& result : run(steps, options_, 2)) {
    sampled.push_back(result.tokens.at(0));
    scoring.following.push_back(sampled.back().chosen.token);
  }
  const Step scored{{0, {{0}}, {{0, 0, prompt(0, kTokens), {5, 3, 4}, true}}, {scoring}}};
  EXPECT_EQ(run({scored}, options_, 2)[0].scores, sampled);
}

TEST_F(ExecutorTest, AMaskBindsItsOwnSlotAlone) {
  Step step{{0, {{0}, {3}}, {{0, 0, prompt(0, 4), {0}, true}, {3, 0, prompt(0, 4), {1}, true}}}};
  const TokenId unmasked = run({step}, options_, 2)[0].tokens[0].chosen.token;
  ASSERT_NE(unmasked, 97);
  step.sample.masks = {{3, {0, 0, 0, 1U << (97 % 32)}}};
  const auto tokens = run({step}, options_, 2)[0].tokens;
  EXPECT_EQ(tokens[0].chosen.token, unmasked);
  EXPECT_EQ(tokens[1].chosen.token, 97);

  step.sample.masks = {{3, {97}}, {0}};
  for (const SampledToken& token : std::vector(run({step}, options_, 2)[0].tokens)) {
    EXPECT_EQ(token.chosen.token, 97);
  }
}

TEST_F(ExecutorTest, RefusesAStepThatWouldReachOutsideItsBuffers) {
  const auto span_refusal = [&](const Span& span) { return refusal({{0, {{1}}, {span}}}); };
  EXPECT_THAT(span_refusal({4, 0, {1}, {0}}), HasSubstr("a slot is 4"));
  EXPECT_THAT(span_refusal({1, 0, {kVocab}, {0}}), HasSubstr("a token id is 101"));
  EXPECT_THAT(span_refusal({1, 0, {1}, {kBlocks}}), HasSubstr("a block id is 8"));
  EXPECT_THAT(span_refusal({1, 32, {1}, {0}}), HasSubstr("length of a sequence is 33"));
  EXPECT_THAT(span_refusal({1, 64, {1}, {0, 1, 2}}), HasSubstr("a position is 64"));
  EXPECT_THAT(span_refusal({1, 0, prompt(0, 33), {0, 1}}), HasSubstr("number of tokens is 33"));
  EXPECT_THAT(span_refusal({1, 0, {}, {0}}), HasSubstr("has sampled nothing"));
  const auto mask_refusal = [&](const TokenMask& mask) {
    return refusal({{0, {{1}}, {{1, 0, {1}, {0}, true}}}, {0, {mask}}});
  };
  EXPECT_THAT(mask_refusal({0, {1}}), HasSubstr("a slot that samples"));
  EXPECT_THAT(mask_refusal({1, {1, 1, 1, 1, 1}}), HasSubstr("longer than the vocabulary"));
  EXPECT_THAT(mask_refusal({1, {kVocab}}), HasSubstr("past the vocabulary"));
  EXPECT_THAT(mask_refusal({1}), HasSubstr("none before it"));
  EXPECT_THAT(refusal({{.admissions = {{.output = {kVocab}}}}}), HasSubstr("a token id is 101"));
  EXPECT_THAT(refusal({{.copies = {{kBlocks, 0}}}}), HasSubstr("source of a copy is 8"));
  EXPECT_THAT(refusal({{.swap_outs = {{0, kSwapBlocks}}}}), HasSubstr("target of a copy is 2"));
  EXPECT_THAT(refusal({{.swap_ins = {{kSwapBlocks, 0}}}}), HasSubstr("source of a copy is 2"));
  EXPECT_THAT(refusal({{.scorings = {{1, 0, {1}}}}}), HasSubstr("needs a span"));
  EXPECT_THAT(refusal({{0, {{1}}, {{1, 0, {1}, {0}}}, {{1, 0, {1, 2}}}}}),
              HasSubstr("first scored position"));
}

TEST_F(ExecutorTest, TheKvPoolFollowsTheBudgetUpToWhatTheSlotsCanUse) {
  const auto device = make_cpu_device({});
  const auto group = device->join({});
  const Executor executor(*device, *group, options_);
  // Keys and values, 2 layers, 2 heads, 32 tokens, 8 floats.
  constexpr std::size_t kBlockBytes = 2 * 2 * 2 * 32 * 8 * 4;
  const KvBudget tight{.bytes = 6 * kBlockBytes - 1, .swap_gib = 3.5 * kBlockBytes / (1 << 30)};
  EXPECT_EQ(executor.kv_capacity(tight), (KvCapacity{5, 3}));
  EXPECT_EQ(executor.kv_capacity({}), (KvCapacity{4 * 2, 4 * 2}));
}

TEST(SwapSpace, LeavesMostOfTheHostsMemoryAlone) {
  const std::size_t bytes = swap_bytes_within({.swap_gib = 1 << 16}, /*ranks=*/2);
  EXPECT_GT(bytes, 0);
  EXPECT_LE(bytes, make_cpu_device({})->memory().total_bytes / 8);
}

}  // namespace
}  // namespace weft::test
