// Compares with the `tokenizers` library, through scripts/reference/make_tokenizer_cases.py.
#include <gmock/gmock.h>
#include <nlohmann/json.hpp>

#include <fstream>
#include <future>
#include <optional>

#include "weft/engine/hub/hub.h"
#include "weft/engine/text/stream_decoder.h"
#include "weft/engine/text/tokenizer.h"
#include "weft/engine/text/utf8.h"

namespace weft {
namespace {

using Ids = std::vector<int32_t>;
using Json = nlohmann::json;

struct Kind {
  const char* name;
  const char* published_model = nullptr;
};

class ReferenceTest : public testing::TestWithParam<Kind> {
 protected:
  void SetUp() override {
    const std::filesystem::path data = WEFT_TOKENIZER_DATA;
    std::filesystem::path folder = data / GetParam().name;
    texts = Json::parse(std::ifstream(data / "texts.json")).get<std::vector<std::string>>();
    expected = Json::parse(std::ifstream(folder / "expected.json"));
    if (const char* model = GetParam().published_model) {
      try {
        folder = locate_model({.name = model, .weights = false});
      } catch (const std::runtime_error& error) {
        GTEST_SKIP() << "the tokenizer of " << model << " is not available: " << error.what();
      }
    }
    tokenizer.emplace(folder);
  }

  Ids ids(size_t i) const { return expected.at("cases").at(i).at("ids").get<Ids>(); }
  std::string decoded(size_t i) const {
    return expected.at("cases").at(i).value("decoded", texts[i]);
  }
  std::string skipped(size_t i) const {
    return expected.at("cases").at(i).value("skipped", decoded(i));
  }

  std::vector<std::string> texts;
  Json expected;
  std::optional<Tokenizer> tokenizer;
};

TEST_P(ReferenceTest, EncodesAsTheLibraryDoesOnSeveralThreadsAtOnce) {
  EXPECT_EQ(tokenizer->vocab_size(), expected.at("vocab_size").get<int>());
  const auto encode_all = [&] {
    EXPECT_EQ(tokenizer->encode(texts[0]), expected.at("first_with_special_tokens").get<Ids>());
    for (size_t i = 0; i < texts.size(); ++i) {
      EXPECT_EQ(tokenizer->encode(texts[i], {.add_special_tokens = false}), ids(i)) << texts[i];
    }
  };
  auto other = std::async(std::launch::async, encode_all);
  encode_all();
  other.get();
}

TEST_P(ReferenceTest, DecodesAsTheLibraryDoes) {
  for (size_t i = 0; i < texts.size(); ++i) {
    EXPECT_EQ(tokenizer->decode(ids(i)), decoded(i));
    EXPECT_EQ(tokenizer->decode(ids(i), {.skip_special_tokens = true}), skipped(i));
  }
  const Json& noise = expected.at("noise");
  EXPECT_EQ(tokenizer->decode(noise.at("ids").get<Ids>()), noise.at("decoded").get<std::string>());
}

TEST_P(ReferenceTest, StreamsTheRestOfTheTextWhereverThePromptEnds) {
  for (size_t i = 0; i < texts.size(); ++i) {
    const Ids all = ids(i);
    const std::string whole = skipped(i);
    StreamDecoder from_start(*tokenizer, {});
    std::string prompt_text;
    for (size_t cut = 0; cut < all.size(); ++cut) {
      StreamDecoder continuation(*tokenizer, std::span(all).first(cut));
      std::string text = prompt_text;
      for (const int32_t id : std::span(all).subspan(cut)) {
        const std::string piece = continuation.push(id);
        require_utf8(piece, "a piece");
        text += piece;
      }
      ASSERT_EQ(text + continuation.finish(), whole) << "after " << cut << " tokens";
      prompt_text += from_start.push(all[cut]);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(
    Kinds, ReferenceTest,
    testing::Values(Kind{"gpt2"}, Kind{"smollm2"}, Kind{"llama3"}, Kind{"qwen"}, Kind{"llama2"},
                    Kind{"mistral"}, Kind{"gemma"}, Kind{"phi3"}, Kind{"phi4_mini"}, Kind{"gptj"},
                    Kind{"gpt_neox"}, Kind{"bloom"}, Kind{"added_token_flags"},
                    Kind{"fused_unknowns"}, Kind{"split_behaviors"},
                    Kind{"published_smollm2", "HuggingFaceTB/SmolLM2-135M-Instruct"},
                    Kind{"published_gpt2", "openai-community/gpt2"},
                    Kind{"published_pythia", "EleutherAI/pythia-70m"}),
    [](const auto& test) { return test.param.name; });

}  // namespace
}  // namespace weft
