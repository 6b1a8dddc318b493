#include <cmath>

#include "weft/tests/support/configs.h"
#include "weft/tests/support/errors.h"

namespace weft::test {
namespace {

using testing::ElementsAre;
using testing::FloatEq;

// A head has 2 pairs, whose plain frequencies are 1 and 1 / sqrt(theta).
std::vector<float> frequencies_with(const std::string& keys, int length = 1) {
  return spec_with(keys).ropes.at(0).frequencies(length);
}

const std::string kLongrope = R"("max_position_embeddings": 4096, "rope_scaling": {"type": "su",
  "original_max_position_embeddings": 64, "short_factor": [1, 2], "long_factor": [4, 8]})";

TEST(Rope, IsReadFromEitherSpelling) {
  const auto scaled = ElementsAre(FloatEq(1.0F / 4), FloatEq(1.0F / 20 / 4));
  EXPECT_THAT(
      frequencies_with(R"("rope_theta": 400, "rope_scaling": {"type": "linear", "factor": 4})"),
      scaled);
  const std::string newer =
      R"("rope_parameters": {"rope_theta": 400, "rope_type": "linear", "factor": 4})";
  EXPECT_THAT(frequencies_with(newer), scaled);
  EXPECT_THAT(frequencies_with(newer + R"(, "rope_scaling": {})"), scaled);
  EXPECT_THAT(frequencies_with(newer + R"(, "rope_scaling": {"type": "linear", "factor": 2})"),
              ElementsAre(FloatEq(1.0F / 2), FloatEq(1.0F / 20 / 2)));
  EXPECT_THAT(frequencies_with(R"("rope_scaling": null)"), ElementsAre(1, FloatEq(0.01F)));
  EXPECT_THAT(frequencies_with(R"("model_type": "mixtral")"), ElementsAre(1, FloatEq(0.001F)));
}

TEST(Rope, DynamicAndLongropeChangePastTheOriginalLength) {
  const std::string dynamic =
      R"("max_position_embeddings": 64, "rope_scaling": {"type": "dynamic", "factor": 4})";
  EXPECT_THAT(frequencies_with(dynamic, 64), ElementsAre(1, FloatEq(0.01F)));
  EXPECT_THAT(frequencies_with(dynamic, 128), ElementsAre(1, FloatEq(0.01F / 5)));
  EXPECT_THAT(frequencies_with(kLongrope, 64), ElementsAre(1, FloatEq(0.01F / 2)));
  EXPECT_THAT(frequencies_with(kLongrope, 65), ElementsAre(0.25F, FloatEq(0.01F / 8)));
  EXPECT_FLOAT_EQ(spec_with(kLongrope).ropes.at(0).magnitude, std::sqrt(2.0F));
}

TEST(Rope, Phi3CallsLongropeYarn) {
  EXPECT_THAT(frequencies_with(R"("model_type": "phi3", "rope_scaling": {"type": "yarn",
                                  "short_factor": [1, 2], "long_factor": [4, 8]})",
                               4097),
              ElementsAre(0.25F, FloatEq(0.01F / 8)));
}

TEST(Rope, EachScalingHasItsDefaultAndItsLongestLength) {
  const auto lengths_with = [](const std::string& keys) {
    const ModelSpec spec = spec_with(R"("max_position_embeddings": 4096, )" + keys);
    return std::pair(spec.default_length(), spec.max_positions);
  };
  const std::string by_4 = R"("rope_scaling": {"factor": 4, "low_freq_factor": 1,
    "high_freq_factor": 4, "original_max_position_embeddings": 2048, "type": )";
  EXPECT_EQ(lengths_with(by_4 + R"("linear"})"), std::pair(16384, 16384));
  EXPECT_EQ(lengths_with(by_4 + R"("dynamic"})"), std::pair(16384, 16384));
  EXPECT_EQ(lengths_with(by_4 + R"("yarn"})"), std::pair(8192, 8192));
  EXPECT_EQ(lengths_with(by_4 + R"("llama3"})"), std::pair(4096, 4096));
  EXPECT_EQ(lengths_with(kLongrope), std::pair(64, 4096));
  EXPECT_EQ(lengths_with(by_4 + R"("linear"}, "model_type": "gemma3_text")"),
            std::pair(4096, 4096));
  EXPECT_EQ(lengths_with(R"("model_type": "bloom")"), std::pair(2048, 1 << 24));
}

TEST(Rope, WhatIsWrongOrNotImplementedIsRefusedByName) {
  const std::string longrope = R"("rope_scaling": {"type": "longrope", "short_factor": [1, 1], )";
  const std::pair<std::string, std::string> cases[] = {
      {R"("rope_scaling": {"rope_type": "proportional"})", "rope_type is \"proportional\""},
      {R"("rope_scaling": {"rope_type": "linear"})", "rope_scaling.factor is missing"},
      {R"("rope_scaling": {"type": "linear", "factor": 1e-300})", "rope_scaling gives"},
      {R"("rope_scaling": {"type": "yarn", "attention_factor": 1e300})", "rope_scaling gives"},
      {R"("rope_scaling": {"type": "yarn", "attn_factor": 0.9})", "rope_scaling.attn_factor"},
      {longrope + R"("long_factor": []})", "long_factor must be 2 positive numbers"},
      {longrope + R"("long_factor": [1, 0]})", "long_factor must be 2 positive numbers"},
      {longrope + R"("long_factor": [1, "2"]})", "long_factor must be a list of numbers"},
      {R"("rope_theta": 1)", "rope_theta must be above 1"},
      {R"("partial_rotary_factor": 0.5)", "partial_rotary_factor is not implemented"},
      {R"("model_type": "phi3", "partial_rotary_factor": 1e300)", "partial_rotary_factor does not"},
      {R"("model_type": "gpt_neox", "rotary_pct": 0.75)", "rotary_pct does not leave whole pairs"},
      {R"("model_type": "gptj", "rotary_dim": 6)", "rotary_dim is 6, not from 1 to 4"},
      {R"("model_type": "gptj", "rotary_dim": 2, "rope_scaling": {"factor": 2})", "rope_scaling"},
      {R"("rope_parameters": {"full_attention": {}})", "rope_parameters.full_attention is not"},
      {R"("model_type": "gemma3_text", "rope_parameters": {"rope_theta": 9})", "must be under"},
  };
  for (const auto& [keys, cause] : cases) {
    EXPECT_THAT(error_of([&] { spec_with(keys); }), HasSubstr(cause));
  }
}

}  // namespace
}  // namespace weft::test
