#include "weft/engine/model/attention_cost.h"

#include <gmock/gmock.h>

namespace weft::test {
namespace {

// Llama-3.1-70B.
ModelSpec spec_with(int window) {
  return {.width = 8192,
          .mlp_width = 28672,
          .query_heads = 64,
          .kv_heads = 8,
          .head_size = 128,
          .layers = {{.window = window}}};
}

// A layer has 855,638,016 weights, which take 1,222 ns a row in int8. A key takes 32,768
// operations, or 0.0455 ns, in a prefill, and 4,096 bytes, or 1.365 ns, in decoding.
TEST(AttentionCost, GrowsWithTheKeysAndIsDearerInDecoding) {
  const std::vector<Segment> step{{.first_row = 0, .rows = 1, .context = 8000},
                                  {.first_row = 1, .rows = 4000, .context = 8000}};
  const AttentionCost cost(spec_with(0), DType::kI8);
  const std::vector<float> costs = cost.of_rows(step, DType::kBF16);
  ASSERT_EQ(costs.size(), 4001);
  EXPECT_NEAR(costs[0], 1 + 8000 * 1.365 / 1222, 0.01);
  EXPECT_NEAR(costs[1], 1 + 4001 * 0.0455 / 1222, 0.001);
  EXPECT_NEAR(costs[4000], 1 + 8000 * 0.0455 / 1222, 0.001);
  EXPECT_NEAR(cost.of_rows(step, DType::kF8)[0], 1 + 8000 * 1.365 / 2 / 1222, 0.01);

  const std::vector<float> windowed =
      AttentionCost(spec_with(1000), DType::kI8).of_rows(step, DType::kBF16);
  EXPECT_NEAR(windowed[4000], 1 + 1000 * 0.0455 / 1222, 0.001);
}

TEST(AttentionCost, CountsTheChosenExpertsAndEachLayersWindow) {
  ModelSpec spec = spec_with(1000);
  spec.layers.push_back({.has_experts = true});
  spec.experts = {.count = 8, .per_token = 2, .width = spec.mlp_width / 2};
  const Segment last_two{.first_row = 0, .rows = 2, .context = 8000};
  EXPECT_NEAR(AttentionCost(spec, DType::kI8).of_rows({&last_two, 1}, DType::kBF16).back(),
              1 + (1000 + 8000) / 2.0 * 0.0455 / 1222, 0.001);
}

}  // namespace
}  // namespace weft::test
