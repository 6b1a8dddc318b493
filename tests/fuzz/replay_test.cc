// Keeps the fuzz targets working, and what they found fixed, in a build without libFuzzer.
#include <gmock/gmock.h>

#include <filesystem>
#include <fstream>
#include <map>
#include <sstream>

#include "targets.h"

namespace weft::fuzz {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

// The outcome of each file in FOLDER/TARGET, by "TARGET/NAME".
std::map<std::string, std::string> replay(const char* folder) {
  const std::pair<std::string, std::string (*)(std::string_view)> targets[] = {
      {"safetensors", safetensors},
      {"tokenizer", tokenizer},
      {"chat_template", chat_template},
      {"request", request},
      {"grammar", grammar}};
  std::map<std::string, std::string> outcomes;
  for (const auto& [name, target] : targets) {
    const fs::path inputs = fs::path(WEFT_FUZZ_DATA) / folder / name;
    if (!fs::exists(inputs)) continue;
    for (const fs::path& file : fs::directory_iterator(inputs)) {
      const std::string input = (std::ostringstream() << std::ifstream(file).rdbuf()).str();
      outcomes[name + "/" + file.stem().string()] = target(input);
    }
  }
  return outcomes;
}

// One that is refused would leave the fuzzer outside the code behind the refusal.
TEST(Replay, EachSeedIsAccepted) {
  const auto outcomes = replay("seeds");
  ASSERT_FALSE(outcomes.empty());
  for (const auto& [name, outcome] : outcomes) EXPECT_THAT(outcome, HasSubstr(kAccepted)) << name;
}

TEST(Replay, EachFindingHasItsRightOutcome) {
  const std::map<std::string, std::string_view> expected{
      {"chat_template/argument_named_twice", "the argument 'boolean' is given twice"},
      {"request/text_after_a_nul", "the body is not valid JSON: it has a NUL byte at offset 15"},
      {"safetensors/nul_in_a_file_name", "weight_map.m.a names no file inside the model's folder"},
      {"tokenizer/decoders_multiply_a_token", "more than 8 times as long"},
      {"tokenizer/id_far_past_the_tokens", "4194303 is out of range for a file of 1 tokens"},
      {"tokenizer/id_is_a_huge_float", "a token id is not a whole number"},
      {"tokenizer/normalizers_multiply_a_text", "more than 8 times as long"},
      {"tokenizer/pattern_accepts_nothing", kAccepted},
      {"tokenizer/pattern_backtracks_on_a_token", "tokenizer.json: the tokenizer's pattern cannot"},
      {"tokenizer/pre_tokenizers_multiply_a_text", "more than 8 times as long"},
      {"tokenizer/strip_count_is_a_huge_float", "the decoder 'Strip' is not supported"}};
  const auto outcomes = replay("findings");
  EXPECT_EQ(outcomes.size(), expected.size());
  for (const auto& [name, outcome] : outcomes) {
    ASSERT_TRUE(expected.contains(name)) << name << " needs a row above";
    EXPECT_THAT(outcome, HasSubstr(expected.at(name))) << name;
  }
}

}  // namespace
}  // namespace weft::fuzz
