// A mask from the cache is the one that xgrammar would have worked out.
#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <thread>

#include "weft/engine/grammar/compiler.h"
#include "weft/engine/text/vocabulary.h"

namespace weft::test {
namespace {

using Ids = std::vector<TokenId>;

constexpr TokenId kEnd = 640;
constexpr int kVocab = 700;
constexpr int kMostTokens = 60;

GrammarSpec schema(std::string json) {
  return {.format = GrammarSpec::JsonSchema{std::move(json)}};
}

// In each, places look alike that differ in a count, or only in what encloses them.
std::vector<GrammarSpec> specs() {
  return {{.format = GrammarSpec::JsonObject{}},
          schema(R"({"type": "string", "minLength": 3, "maxLength": 12})"),
          schema(R"({"type": "array", "minItems": 2, "maxItems": 5, "items": {"maxLength": 3}})"),
          schema(R"({"required": ["a", "b"], "additionalProperties": false, "properties": {
                     "a": {"maxLength": 6}, "b": {"items": {"maxLength": 6}, "maxItems": 2}}})"),
          schema(R"({"anyOf": [{"type": "integer", "maximum": 50}, {"items": {"$ref": "#"}}]})"),
          {.format = GrammarSpec::Regex{R"((a|ab)*c?\\.{2,9})"}}};
}

class MaskCacheTest : public testing::Test {
 protected:
  static std::shared_ptr<const Grammar> grammar_of(const CompiledGrammar& compiled,
                                                   std::string salt = "") {
    Job job{.prompt = {100}, .stop_tokens = {kEnd}};
    job.cache_salt = std::move(salt);
    compiled.constrain(job, Ids{kEnd});
    return job.grammar;
  }

  static std::shared_ptr<const Grammar> grammar_of(const GrammarCompiler& compiler,
                                                   const GrammarSpec& spec) {
    return grammar_of(*compiler.compile(compiler.translate(spec)));
  }

  // Half of the tokens have a mark, so that walks open and close things.
  TokenId pick(std::span<const std::uint32_t> mask, std::mt19937& random) const {
    Ids allowed;
    Ids marks;
    for (TokenId id = 0; id < kVocab; ++id) {
      if ((mask[id / 32] >> (id % 32) & 1) == 0) continue;
      allowed.push_back(id);
      const std::string& bytes = tokenizer_.vocabulary().find(id)->bytes;
      if (bytes.find_first_of("\"\\[]{},") != bytes.npos) marks.push_back(id);
    }
    const Ids& among = marks.empty() || random() % 2 == 0 ? allowed : marks;
    return among[random() % among.size()];
  }

  // Returns the number of masks.
  int walk_both(const Grammar& cached, const Grammar& plain, unsigned seed) const {
    std::mt19937 random(seed);
    const auto one = cached.start();
    const auto other = plain.start();
    Ids output;
    while (output.size() < kMostTokens && (output.empty() || output.back() != kEnd)) {
      const auto expected = other->allowed_after(output);
      EXPECT_TRUE(std::ranges::equal(one->allowed_after(output), expected))
          << "seed " << seed << " after " << testing::PrintToString(output);
      output.push_back(pick(expected, random));
    }
    return static_cast<int>(output.size());
  }

  Tokenizer tokenizer_{WEFT_TOKENIZER_DATA "/qwen"};
  GrammarCompiler cached_{tokenizer_, kVocab};
  GrammarCompiler plain_{tokenizer_, kVocab, 0};
};

TEST_F(MaskCacheTest, ChangesNoMaskAndServesMost) {
  std::size_t masks = 0;
  for (const GrammarSpec& spec : specs()) {
    const auto cached = grammar_of(cached_, spec);
    const auto plain = grammar_of(plain_, spec);
    for (unsigned seed = 0; seed < 150 && !HasFailure(); ++seed) {
      masks += walk_both(*cached, *plain, seed);
    }
  }
  EXPECT_EQ(plain_.masks().places(), 0);
  EXPECT_GT(cached_.masks().places(), 0);
  EXPECT_LT(cached_.masks().places(), masks / 2);
}

TEST_F(MaskCacheTest, KeepsToItsSizeWhileThreadsShareIt) {
  constexpr std::size_t kBytes = 8 << 10;
  const GrammarCompiler small(tokenizer_, kVocab, kBytes);
  const auto cached = grammar_of(small, specs().front());
  const auto plain = grammar_of(plain_, specs().front());
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (unsigned first = 0; first < 4; ++first) {
    threads.emplace_back([&, first] {
      for (unsigned seed = first; seed < 80; seed += 4) walk_both(*cached, *plain, seed);
    });
  }
  threads.clear();
  EXPECT_LT(small.masks().places(), kBytes / 100);
}

TEST(MaskCache, DropsOnlyItsOldestPlacesWhenFull) {
  constexpr int kPlaces = 100;
  grammar::MaskCache cache(20'000);
  const auto mask_of = [](int place) { return std::vector<std::uint32_t>(250, place / 2); };
  std::vector<std::uint32_t> found(250);
  for (int place = 0; place < kPlaces; ++place) {
    cache.keep(std::to_string(place), mask_of(place));
    // Two places and their mask take about 1,300 bytes.
    for (int earlier = 0; earlier <= place; ++earlier) {
      const bool is_kept = cache.find(std::to_string(earlier), found);
      ASSERT_TRUE(is_kept ? place - earlier < 40 : place - earlier > 20) << place << " " << earlier;
      ASSERT_TRUE(!is_kept || found == mask_of(earlier));
    }
  }
}

TEST_F(MaskCacheTest, OnlyJobsWithEqualSaltsShareMasks) {
  const auto compiled = cached_.compile(cached_.translate(specs().front()));
  const auto places_after = [&](const char* salt) {
    grammar_of(*compiled, salt)->start()->allowed_after({});
    return cached_.masks().places();
  };
  EXPECT_EQ(places_after("a"), 1);
  EXPECT_EQ(places_after("a"), 1);
  EXPECT_EQ(places_after("b"), 2);
}

}  // namespace
}  // namespace weft::test
