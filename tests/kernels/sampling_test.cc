#include <cmath>
#include <functional>
#include <numbers>
#include <numeric>

#include "row_op_test.h"
#include "weft/kernels/core/sampler.h"

namespace weft::test {
namespace {

using Logits = std::vector<float>;
using Scored = std::vector<ScoredToken>;
using Entries = std::vector<WriteRecords::Entry>;

// Best first, ties by lowest id.
std::vector<int> ranking(const Logits& logits) {
  std::vector<int> tokens(logits.size());
  std::iota(tokens.begin(), tokens.end(), 0);
  std::ranges::stable_sort(tokens, std::greater(), [&](int token) { return logits[token]; });
  return tokens;
}

// The probability of each token, by sorting.
std::vector<double> distribution(const Logits& logits, const SampleRow& settings) {
  const std::vector<int> order = ranking(logits);
  std::vector<double> chances(logits.size());
  const auto keep_down_to = [&](float floor) {
    for (std::size_t t = 0; t < logits.size(); ++t) {
      const double gap = static_cast<double>(logits[t]) - logits[order[0]];
      chances[t] = logits[t] >= floor ? std::exp(gap / settings.temperature) : 0;
    }
    const double total = std::accumulate(chances.begin(), chances.end(), 0.0);
    for (double& chance : chances) chance /= total;
  };
  const int kept = settings.top_k > 0 ? std::min<int>(settings.top_k, order.size()) : order.size();
  keep_down_to(logits[order[kept - 1]]);
  const auto too_rare = [&](int token) {
    return chances[token] < settings.min_p * chances[order[0]];
  };
  const int likely = static_cast<int>(std::ranges::find_if(order, too_rare) - order.begin());
  keep_down_to(logits[order[std::min(kept, likely) - 1]]);
  double mass = 0;
  for (int place = 0; place < kept && settings.top_p < 1; ++place) {
    mass += chances[order[place]];
    if (mass < settings.top_p) continue;
    keep_down_to(logits[order[place]]);
    break;
  }
  return chances;
}

// The settings with `count` different seeds and positions.
std::vector<SampleRow> repeated(SampleRow settings, int count) {
  std::vector<SampleRow> rows(count, settings);
  for (int i = 0; i < count; ++i) {
    rows[i].seed = i / 4;
    rows[i].position = i % 4;
  }
  return rows;
}

class SampleTokensTest : public RowOpTest {
 protected:
  struct Options {
    int shards = 1;
    int max_top_logprobs = 0;
    std::vector<std::uint32_t> masks{};
    SlotRecords records{};
  };

  Logits normal_logits(int vocab, float deviation) {
    std::normal_distribution<float> normal(0, deviation);
    Logits logits(vocab);
    for (float& logit : logits) logit = normal(random());
    return logits;
  }

  // Row r has logits[r % logits.size()]. Padding columns hold a logit that would win.
  Scored sample(const std::vector<Logits>& logits, std::vector<SampleRow> settings,
                const Options& options) {
    const int rows = static_cast<int>(settings.size());
    const int vocab = static_cast<int>(logits[0].size());
    const int width = ceil_div(vocab, options.shards) + 3;
    std::vector<float> gathered(options.shards * rows * width, 1e30F);
    for (int r = 0; r < rows; ++r) {
      settings[r].slot = rows - 1 - r;
      const Logits& row = logits[r % logits.size()];
      for (int t = 0; t < vocab; ++t) gathered[(t / width * rows + r) * width + t % width] = row[t];
    }
    const int per_row = 1 + options.max_top_logprobs;
    const SampleTokens op{
        .logits = matrix_of(gathered, DType::kF32, options.shards * rows, width, 2),
        .rows = rows,
        .vocab = vocab,
        .settings = upload(settings),
        .masks = options.masks.empty() ? nullptr : upload(options.masks),
        .records = options.records,
        .last_tokens = upload(std::vector<std::int32_t>(rows, -1)),
        .out = upload(Scored(rows * per_row, {.token = -1})),
        .max_top_logprobs = options.max_top_logprobs};
    stream().launch(op);

    Scored out = download(op.out, rows * per_row);
    const std::vector<std::int32_t> last_tokens = download(op.last_tokens, rows);
    for (int r = 0; r < rows; ++r) {
      EXPECT_EQ(last_tokens[settings[r].slot],
                settings[r].given_token < 0 ? out[r * per_row].token : -1);
    }
    return out;
  }

  Scored sample(const Logits& logits, const std::vector<SampleRow>& settings) {
    return sample({logits}, settings, {});
  }

  // Slot i gets entries[i], over whatever it held.
  SlotRecords records_of(const std::vector<Entries>& entries, int vocab) {
    Entries all;
    std::vector<WriteRecords::Slot> slots;
    for (int slot = std::ssize(entries) - 1; slot >= 0; --slot) {
      const int first = static_cast<int>(all.size());
      all.insert(all.end(), entries[slot].begin(), entries[slot].end());
      slots.push_back({slot, {first, static_cast<int>(all.size())}});
    }
    const SlotRecords records{
        static_cast<TokenRecord*>(poisoned(slots.size() * vocab * sizeof(TokenRecord))),
        static_cast<float*>(poisoned(slots.size() * kMaxBiases * sizeof(float)))};
    stream().launch(WriteRecords{.slots = upload(slots),
                                 .count = static_cast<int>(slots.size()),
                                 .entries = upload(all),
                                 .vocab = vocab,
                                 .out = records});
    return records;
  }

  void expect_frequencies(const Scored& draws, const std::vector<double>& chances) {
    std::vector<int> counts(chances.size());
    for (const ScoredToken& draw : draws) ++counts.at(draw.token);
    double chi_square = 0;
    int freedom = -1;
    for (std::size_t t = 0; t < chances.size(); ++t) {
      const double expected = chances[t] * static_cast<double>(draws.size());
      EXPECT_EQ(counts[t] > 0, expected > 0) << "token " << t;
      if (expected == 0) continue;
      chi_square += (counts[t] - expected) * (counts[t] - expected) / expected;
      ++freedom;
    }
    // Five standard deviations above the statistic's mean.
    EXPECT_LE(chi_square, freedom + 5 * std::sqrt(2 * freedom));
  }
};

TEST_F(SampleTokensTest, GreedyPicksTheLowestOfTheBestTokens) {
  for (const int vocab : {1, 33, 5000, 128256, 262144}) {
    Logits logits = normal_logits(vocab, 3);
    logits[vocab / 3] = logits[vocab - 1] = 50;
    EXPECT_EQ(sample(logits, {{}})[0].token, vocab / 3);
  }
}

// Neither a cluster's shared memory holds such a row, nor a stream's scratch memory all of them.
TEST_F(SampleTokensTest, TakesManyRowsOfAHugeVocabulary) {
  if (!on_cuda()) GTEST_SKIP() << "the CPU has no such limits";
  constexpr int kVocab = 600000;
  constexpr int kRows = 30;
  std::vector<Logits> logits(kRows, normal_logits(kVocab, 3));
  for (int r = 0; r < kRows; ++r) logits[r][19999 * r] = 50;
  const Scored draws =
      sample(logits, repeated({.temperature = 1, .top_p = 0.9F}, kRows), {.shards = 2});
  for (int r = 0; r < kRows; ++r) EXPECT_EQ(draws[r].token, 19999 * r);
}

TEST_F(SampleTokensTest, ExtremeSettingsGiveTheGreedyToken) {
  Logits logits = normal_logits(20000, 2);
  logits[123] = 12;
  logits[19000] = 12.00001F;
  for (const SampleRow& settings : std::vector<SampleRow>{{.temperature = 1e-4F},
                                                          {.temperature = 1e-40F},
                                                          {.temperature = 5, .top_p = 1e-9F},
                                                          {.temperature = 5, .top_p = 0},
                                                          {.temperature = 5, .min_p = 1},
                                                          {.temperature = 1e30F, .top_k = 1}}) {
    for (const ScoredToken& draw : sample(logits, repeated(settings, 8))) {
      EXPECT_EQ(draw.token, 19000);
      EXPECT_TRUE(std::isfinite(draw.logprob));
    }
  }
}

TEST_F(SampleTokensTest, FrequenciesMatchTheExactProbabilities) {
  const Logits logits = normal_logits(24, 0.8F);
  for (const SampleRow& settings :
       std::vector<SampleRow>{{.temperature = 1},
                              {.temperature = 2, .top_k = 1000},
                              {.temperature = 0.7F, .top_k = 5},
                              {.temperature = 0.7F, .min_p = 0.2F},
                              {.temperature = 2, .top_p = 0.7F, .min_p = 0.5F},
                              {.temperature = 0.7F, .top_p = 0.8F},
                              {.temperature = 1.3F, .top_p = 0.6F, .top_k = 12}}) {
    SCOPED_TRACE(testing::Message() << "top_k " << settings.top_k << ", top_p " << settings.top_p);
    expect_frequencies(sample(logits, repeated(settings, 20000)), distribution(logits, settings));
  }
}

TEST_F(SampleTokensTest, CutsKeepTokensTiedWithTheLast) {
  const Logits logits{0.0F, -1, 1, -0.0F, -2, 0.0F};
  const double total = std::numbers::e + 3;
  const std::vector<double> chances{1 / total, 0, std::numbers::e / total, 1 / total, 0, 1 / total};
  expect_frequencies(sample(logits, repeated({.temperature = 1, .top_k = 2}, 2000)), chances);
  expect_frequencies(sample(logits, repeated({.temperature = 1, .top_p = 0.5F}, 2000)), chances);
}

// Given the noise, the token is determined, so this also shows that the devices agree.
TEST_F(SampleTokensTest, DrawsFromALargeVocabularyMatchASortedReference) {
  const Logits logits = normal_logits(50257, 2);
  for (const SampleRow& settings :
       std::vector<SampleRow>{{.temperature = 1},
                              {.temperature = 3, .top_k = 3},
                              {.temperature = 3, .top_k = 9000},
                              {.temperature = 1, .top_p = 0.3F},
                              {.temperature = 2, .min_p = 0.4F},
                              {.temperature = 2, .top_p = 0.5F, .top_k = 40}}) {
    const std::vector<double> chances = distribution(logits, settings);
    const std::vector<SampleRow> rows = repeated(settings, 12);
    const Scored draws = sample(logits, rows);
    for (std::size_t r = 0; r < rows.size(); ++r) {
      const std::uint64_t state = sampler::noise_state(rows[r]);
      std::vector<double> scores(chances.size(), -INFINITY);
      for (int t = 0; t < std::ssize(chances); ++t) {
        if (chances[t] > 0) scores[t] = std::log(chances[t]) + sampler::gumbel_noise(state, t);
      }
      EXPECT_EQ(draws[r].token, std::ranges::max_element(scores) - scores.begin());
    }
  }
}

TEST_F(SampleTokensTest, ListsTheLikeliestTokensWithRawLogprobs) {
  // Coarse logits, so that ties straddle the end of each list.
  for (const auto& [vocab, listed] : {std::pair{7, 7}, {30000, 5}, {30000, kMaxTopLogprobs}}) {
    Logits logits = normal_logits(vocab, 2);
    for (float& logit : logits) logit = std::round(logit) + 100;
    const std::vector<double> chances = distribution(logits, {.temperature = 1});
    const std::vector<int> order = ranking(logits);
    const Scored out = sample({logits}, {{.temperature = 0.5F, .top_k = 4, .top_logprobs = listed}},
                              {.max_top_logprobs = kMaxTopLogprobs});
    for (int i = 0; i <= listed; ++i) {
      ASSERT_TRUE(i == 0 || out[i].token == order[i - 1]) << "place " << i;
      ASSERT_NEAR(out[i].logprob, std::log(chances[out[i].token]), 1e-5);
    }
    for (int i = listed + 1; i <= kMaxTopLogprobs; ++i) ASSERT_EQ(out[i].token, -1);
  }
}

TEST_F(SampleTokensTest, AMaskLimitsTheTokenButNotTheLogprobs) {
  Logits logits(70, 0);
  logits[5] = 200;
  logits[69] = 1;
  const std::vector<std::uint32_t> masks{~0U, ~0U, ~0U, 1U << 2, 1U << 1, 1U << 5};
  const Scored greedy = sample({logits}, {{.top_logprobs = 1, .mask = 1}, {.mask = -1}},
                               {.max_top_logprobs = 1, .masks = masks});
  EXPECT_EQ(greedy[0].token, 69);
  EXPECT_NEAR(greedy[0].logprob, -199, 1e-4);
  EXPECT_EQ(greedy[1].token, 5);
  EXPECT_EQ(greedy[2].token, 5);

  std::vector<double> chances(70, 0);
  chances[2] = chances[33] = 1 / (2 + std::numbers::e);
  chances[69] = 1 - 2 * chances[2];
  const SampleRow settings{.temperature = 1, .top_p = 0.99F, .top_k = 10, .mask = 1};
  expect_frequencies(sample({logits}, repeated(settings, 2000), {.masks = masks}), chances);
}

TEST_F(SampleTokensTest, AGivenTokenIsScoredAndNotDrawn) {
  const Logits logits = normal_logits(30000, 2);
  const std::vector<double> chances = distribution(logits, {.temperature = 1});
  for (const int listed : {0, 3}) {
    const Scored out = sample({logits},
                              {{.temperature = 1, .top_logprobs = listed, .given_token = 29999},
                               {.top_logprobs = listed, .given_token = 0}},
                              {.shards = 3, .max_top_logprobs = listed});
    EXPECT_EQ(out[0].token, 29999);
    EXPECT_EQ(out[1 + listed].token, 0);
    for (const ScoredToken& each : out)
      EXPECT_NEAR(each.logprob, std::log(chances[each.token]), 1e-5);
    for (int i = 0; i < listed; ++i) EXPECT_EQ(out[1 + i].token, ranking(logits)[i]);
  }
}

TEST_F(SampleTokensTest, WritingRecordsClearsAllOthersOfTheSlot) {
  constexpr int kVocab = 5003;
  const std::vector<Entries> entries{
      {{0, {.count = 7}}, {kVocab - 1, {.stops = 1, .bias = kMaxBiases}, -2.5F}},
      {},
      {{9, {.in_prompt = 1}}}};
  const SlotRecords written = records_of(entries, kVocab);
  std::vector<TokenRecord> expected(entries.size() * kVocab);
  for (std::size_t slot = 0; slot < entries.size(); ++slot) {
    for (const auto& entry : entries[slot]) expected[slot * kVocab + entry.token] = entry.record;
  }
  EXPECT_TRUE(download(written.records, expected.size()) == expected);
  EXPECT_EQ(download(written.biases, kMaxBiases).back(), -2.5F);
}

// The raw logits of the tokens 0 to 39 are the highest, so that the same ones keep coming up.
TEST_F(SampleTokensTest, PenaltiesFollowTheTokensAsTheyAreSampled) {
  constexpr int kVocab = 20000;
  for (const float level : {30.0F, -30.0F}) {
    Logits logits = normal_logits(kVocab, 1);
    for (int t = 0; t < kVocab; ++t) logits[t] += t < 40 ? level : level - 20;
    const std::vector<double> chances = distribution(logits, {.temperature = 1});
    const int best = ranking(logits)[0];

    const Entries entries{{best, {.stops = 1}},
                          {ranking(logits)[1], {.in_prompt = 1}},
                          {ranking(logits)[2], {.count = 2, .bias = 2}, 0.5F},
                          {kVocab - 1, {.bias = 1}, 24}};
    const SlotRecords records = records_of({entries, entries}, kVocab);
    std::vector<WriteRecords::Entry> known(kVocab);
    for (const auto& entry : entries) known[entry.token] = entry;

    for (int step = 0; step < 40; ++step) {
      const Penalties penalties{1.02F, 0.3F, 0.45F, step < 10};
      std::vector<double> scores(kVocab);
      for (int t = 0; t < kVocab; ++t) {
        const TokenRecord record = known[t].record;
        double score = static_cast<double>(logits[t]) + known[t].bias;
        if (record.in_prompt || record.count > 0) score *= level > 0 ? 1 / 1.02 : 1.02;
        score -= (record.count > 0 ? 0.3 : 0) + 0.45 * record.count;
        scores[t] = record.stops && step < 10 ? -INFINITY : score;
      }
      const auto expected = std::ranges::max_element(scores) - scores.begin();
      const Scored out = sample({logits}, {{.uses_records = true, .penalties = penalties}, {}},
                                {.shards = 2, .records = records});
      ASSERT_EQ(out[0].token, expected) << "step " << step;
      ASSERT_NEAR(out[0].logprob, std::log(chances[expected]), 1e-4);
      ASSERT_EQ(out[1].token, best);
      ++known[expected].record.count;
    }
    EXPECT_GT(+known[best].record.count, 0);
    EXPECT_GT(+known[kVocab - 1].record.count, 1);
  }
}

TEST_F(SampleTokensTest, DrawsAreFromThePenalizedLogits) {
  constexpr int kRows = 4000;
  const Entries entries{{0, {.stops = 1}}, {1, {.count = 2}}, {3, {.bias = 1}, 1.5F}};
  const SampleRow settings{
      .temperature = 1, .uses_records = true, .penalties = {2, 0.5F, 0.25F, true}};
  expect_frequencies(sample({{9, 3, 1, -1}}, repeated(settings, kRows),
                            {.records = records_of(std::vector(kRows, entries), 4)}),
                     distribution({-INFINITY, 0.5F, 1, 0.5F}, {.temperature = 1}));
}

TEST_F(SampleTokensTest, ACountStopsAtItsLimit) {
  const TokenRecord full{.count = TokenRecord::kMaxCount};
  const SlotRecords records = records_of({{{1, full}}}, 2);
  EXPECT_EQ(sample({{0, 1}}, {{.uses_records = true}}, {.records = records})[0].token, 1);
  EXPECT_TRUE(download(records.records, 2)[1] == full);
}

TEST_F(SampleTokensTest, NeitherShardsNorOtherRowsChangeARow) {
  const std::vector<Logits> logits{normal_logits(49152, 3), normal_logits(49152, 3),
                                   normal_logits(49152, 3)};
  const std::vector<SampleRow> settings{
      {.seed = 1, .temperature = 1, .top_p = 0.9F, .top_logprobs = 2},
      {},
      {.seed = 2, .temperature = 2, .top_k = 500}};
  for (const int shards : {1, 2, 3, 7}) {
    const Scored batch = sample(logits, settings, {.shards = shards, .max_top_logprobs = 2});
    for (int r = 0; r < 3; ++r) {
      const Scored alone = sample({logits[r]}, {settings[r]}, {.max_top_logprobs = 2});
      for (int i = 0; i < 3; ++i) {
        EXPECT_EQ(batch[3 * r + i].token, alone[i].token);
        EXPECT_EQ(batch[3 * r + i].logprob, alone[i].logprob);
      }
    }
  }
}

TEST_F(SampleTokensTest, BrokenLogitsAndEmptyMasksStillGiveAToken) {
  constexpr int kVocab = 9000;
  std::vector<SampleRow> settings;
  for (const int mask : {-1, 0}) {
    for (const float temperature : {0.0F, 1.0F, INFINITY, NAN}) {
      settings.push_back(
          {.temperature = temperature, .top_p = 0.5F, .top_k = 9, .top_logprobs = 2, .mask = mask});
    }
  }
  for (const float broken : {NAN, INFINITY, -INFINITY}) {
    Logits one = normal_logits(kVocab, 1);
    one[17] = broken;
    for (const Logits& logits : {one, Logits(kVocab, broken)}) {
      const Options options{.max_top_logprobs = 2,
                            .masks = std::vector<std::uint32_t>(ceil_div(kVocab, 32), 0)};
      for (const ScoredToken& scored : sample({logits}, settings, options)) {
        EXPECT_TRUE(scored.token >= 0 && scored.token < kVocab) << scored.token;
        EXPECT_TRUE(std::isfinite(scored.logprob));
      }
    }
  }
}

TEST_F(SampleTokensTest, NoRowsNeedNoArrays) {
  EXPECT_NO_THROW(stream().launch(SampleTokens{.vocab = 10}));
}

TEST_F(SampleTokensTest, RefusesMismatchedOperands) {
  const Matrix logits = poisoned_matrix(DType::kF32, 4, 8);
  EXPECT_THAT(refusal(SampleTokens{.logits = logits, .rows = 3, .vocab = 8}),
              HasSubstr("each shard"));
  EXPECT_THAT(refusal(SampleTokens{.logits = logits, .rows = 2, .vocab = 17}),
              HasSubstr("fewer than"));
  EXPECT_THAT(refusal(SampleTokens{.logits = logits, .rows = 2, .vocab = 16}),
              HasSubstr("is null"));
  EXPECT_THAT(refusal(SampleTokens{.vocab = 8, .max_top_logprobs = kMaxTopLogprobs + 1}),
              HasSubstr("max_top_logprobs"));
  EXPECT_THAT(refusal(SampleTokens{.logits = poisoned_matrix(DType::kF16, 1, 8), .vocab = 8}),
              HasSubstr("expected float32"));
  EXPECT_THAT(refusal(WriteRecords{.count = 1, .vocab = 8}), HasSubstr("is null"));
}

}  // namespace
}  // namespace weft::test
