#include "weft/client/commands/latency.h"

#include <gtest/gtest.h>

namespace weft {
namespace {

TEST(BatchRates, SplitAnAnswerAtItsFirstToken) {
  const Arrivals answers[] = {{{0.5, 1}, {0.75, 1}, {1.0, 3}}};
  const BatchRates rates = batch_rates(answers, 100);
  EXPECT_EQ(rates.first_token_seconds, 0.5);
  EXPECT_EQ(rates.prefill_tokens_per_second, 200);
  EXPECT_EQ(rates.decode_tokens_per_second, 8);
}

TEST(BatchRates, CountDecodingOnlyOnceEveryPromptIsDone) {
  const Arrivals answers[] = {{{1, 1}, {2, 1}, {3, 1}}, {{2, 1}, {3, 1}, {4, 1}}};
  const BatchRates rates = batch_rates(answers, 100);
  EXPECT_EQ(rates.prefill_tokens_per_second, 100);
  EXPECT_EQ(rates.decode_tokens_per_second, 1.5);
}

TEST(Spread, HasTheMedianAndTheExtremes) {
  EXPECT_EQ(spread_of({9, 1, 2})->median, 2);
  const Spread even = *spread_of({4, 9, 1, 2});
  EXPECT_EQ(even.median, 3);
  EXPECT_EQ(even.min, 1);
  EXPECT_EQ(even.max, 9);
  EXPECT_FALSE(spread_of({}));
}

}  // namespace
}  // namespace weft
