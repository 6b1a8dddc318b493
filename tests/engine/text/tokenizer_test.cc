#include "weft/engine/text/tokenizer.h"

#include <gmock/gmock.h>
#include <sys/stat.h>

#include "weft/engine/text/stream_decoder.h"
#include "weft/tests/support/errors.h"
#include "weft/tests/support/temp_folder.h"

namespace weft {
namespace {

using test::error_of;
using testing::AllOf;
using testing::HasSubstr;
using Ids = std::vector<int32_t>;

Tokenizer load(const char* kind) {
  return Tokenizer(std::filesystem::path(WEFT_TOKENIZER_DATA) / kind);
}

Ids plain_ids(const Tokenizer& tokenizer, std::string_view text) {
  return tokenizer.encode(text, {.add_special_tokens = false});
}

std::string repeated(std::string_view unit, size_t bytes) {
  std::string text;
  while (text.size() < bytes) text += unit;
  return text;
}

Tokenizer from_text(const std::string& content) {
  const test::TempFolder folder;
  folder.write("tokenizer.json", content);
  return Tokenizer(folder.path());
}

// From a sound file with `member` added, which replaces one of the same name.
Tokenizer with(const std::string& member) {
  return from_text(R"({"model": {"vocab": {"a": 0}, "merges": []}, "decoder": {"type": "Fuse"},)" +
                   member + "}");
}

std::string load_error(const std::string& content) {
  return error_of([&] { from_text(content); });
}

std::string error_with(const std::string& member) {
  return error_of([&] { with(member); });
}

// Anything quadratic would run into the test's time limit.
TEST(Tokenizer, TakesAMegabyteWithoutABreak) {
  const std::pair<const char*, const char*> cases[] = {
      {"gpt2", "the"},     {"qwen", " "},       {"qwen", "\n "}, {"llama2", " the"},
      {"gemma", " the"},   {"bloom", "线"},     {"bloom", " "},  {"phi4_mini", "A"},
      {"phi4_mini", "线"}, {"phi4_mini", "线A"}};
  for (const auto& [kind, unit] : cases) {
    const Tokenizer tokenizer = load(kind);
    const std::string text = repeated(unit, 1 << 20) + "x";
    EXPECT_TRUE(tokenizer.decode(plain_ids(tokenizer, text)) == text) << kind << " " << unit;
  }
}

TEST(Tokenizer, ReadsARunOfSpacesOnceThoughEachTakesTheRestAlong) {
  const Tokenizer tokenizer = with(R"("added_tokens": [{"id": 1, "content": " ", "rstrip": true},
                                                       {"id": 2, "content": "\n"}])");
  EXPECT_EQ(tokenizer.encode(repeated(" \n", 1 << 18) + "a").size(), (1 << 18) + 1);
}

TEST(Tokenizer, AddsUpWhatItsRulesMakeOfEachPiece) {
  const std::string mark(1000, 'a');
  for (const std::string& rule :
       {R"("normalizer": {"type": "Prepend", "prepend": ")" + mark + "\"}",
        R"("pre_tokenizer": {"type": "Metaspace", "replacement": ")" + mark + "\"}"}) {
    const Tokenizer tokenizer =
        with(R"("added_tokens": [{"id": 1, "content": ",", "special": true}],)" + rule);
    EXPECT_EQ(tokenizer.encode("b,").size(), 1001);
    EXPECT_THAT(error_of([&] { tokenizer.encode(repeated("b,", 200)); }),
                HasSubstr("more than 8 times as long"));
  }
}

TEST(Tokenizer, BoundsTheMemoryOfAPatternThatIsNotCompiled) {
  const Tokenizer tokenizer = with(R"*("normalizer": {"type": "Replace", "content": "",
                                       "pattern": {"Regex": "(*NO_JIT)(a|b)+"}})*");
  EXPECT_THAT(error_of([&] { tokenizer.encode(repeated("a", 1 << 20)); }), HasSubstr("heap limit"));
}

TEST(Tokenizer, RefusesAFileThatWouldCostFarMoreThanItsSize) {
  EXPECT_THAT(
      error_with(R"("added_tokens": [{"id": 1, "content": ")" + repeated("a", 1025) + "\"}]"),
      HasSubstr("an added token has 1025 bytes"));
  EXPECT_THAT(error_with(R"("post_processor": {"type": "TemplateProcessing", "single": [)" +
                         repeated(R"({"SpecialToken": {"id": "s"}},)", 1000) +
                         R"({"Sequence": {}}], "special_tokens": {"s": {"ids": [)" +
                         repeated("0,", 100) + "0]}}}"),
              HasSubstr("adds more than 256 tokens"));
}

TEST(Tokenizer, DoesNotWaitOnAPipe) {
  const test::TempFolder folder;
  ASSERT_EQ(mkfifo((folder.path() / "tokenizer.json").c_str(), 0600), 0);
  EXPECT_THAT(error_of([&] { return Tokenizer(folder.path()); }), HasSubstr("it is a pipe"));
}

TEST(Tokenizer, GivesUpExactlyWhenATextPassesTheLimit) {
  for (const char* kind : {"gpt2", "qwen", "llama2"}) {
    const Tokenizer tokenizer = load(kind);
    for (const char* unit : {"the", " the", " ", "\u7e54"}) {
      const std::string text = repeated(unit, 4096);
      const Ids ids = tokenizer.encode(text);
      EXPECT_EQ(tokenizer.encode_within(ids.size(), text), ids) << kind << " " << unit;
      EXPECT_FALSE(tokenizer.encode_within(ids.size() - 1, text)) << kind << " " << unit;
      EXPECT_FALSE(tokenizer.encode_within(1, text)) << kind << " " << unit;
    }
  }
}

TEST(Tokenizer, PutsAMegabyteOfCombiningMarksInOrder) {
  const Tokenizer tokenizer = load("qwen");
  const Ids ids = plain_ids(tokenizer, repeated("\u0301\u0323", 1 << 20));
  EXPECT_TRUE(tokenizer.decode(ids) == repeated("\u0323", 1 << 19) + repeated("\u0301", 1 << 19));
}

TEST(Tokenizer, RefusesTextThatIsNotUtf8) {
  const Tokenizer tokenizer = load("gpt2");
  // Stray, cut off, overlong, a surrogate, and past U+10FFFF.
  for (const std::string bad :
       {"\x80", "\xE2\x82", "\xC0\xAF", "\xE0\x80\xAF", "\xED\xA0\x80", "\xF4\x90\x80\x80"}) {
    EXPECT_THROW(tokenizer.encode(bad), std::invalid_argument);
    EXPECT_THAT(error_of([&] { tokenizer.encode("abc" + bad); }),
                AllOf(HasSubstr("not valid UTF-8"), HasSubstr("offset 3")));
  }
}

TEST(Tokenizer, DecodesIdsOutsideTheVocabularyToNothing) {
  const Tokenizer tokenizer = load("llama2");
  Ids ids = plain_ids(tokenizer, "the weft");
  ids.insert(ids.begin(), tokenizer.vocab_size());
  ids.insert(ids.end(), {-1, INT32_MAX});
  EXPECT_EQ(tokenizer.decode(ids), "the weft");
}

TEST(Tokenizer, NamesAComponentThatItDoesNotSupport) {
  const std::pair<std::string, std::string> cases[] = {
      {R"("model": {"type": "Unigram", "vocab": []})", "model 'Unigram'"},
      {R"("model": {"vocab": {}, "merges": [], "dropout": 0.1})", "'dropout'"},
      {R"("model": {"vocab": {}, "merges": [], "end_of_word_suffix": "</w>"})", "end_of_word"},
      {R"("normalizer": {"type": "Sequence", "normalizers": [{"type": "Nmt"}]})", "'Nmt'"},
      {R"("pre_tokenizer": {"type": "Whitespace"})", "pre-tokenizer 'Whitespace'"},
      {R"("pre_tokenizer": {"type": "Split", "behavior": "Isolated",
                            "pattern": {"Regex": "[a[^b]]"}})",
       "nested class"},
      {R"("post_processor": {"type": "BertProcessing"})", "post-processor 'BertProcessing'"},
      {R"("decoder": {"type": "WordPiece"})", "decoder 'WordPiece'"},
      {R"("decoder": {"type": "Strip", "content": " ", "start": 1})", "decoder 'Strip'"}};
  for (const auto& [member, name] : cases) {
    EXPECT_THAT(error_with(member),
                AllOf(HasSubstr("tokenizer.json"), HasSubstr(name), HasSubstr("not supported")));
  }
}

TEST(Tokenizer, SaysWhatIsWrongWithItsFile) {
  const test::TempFolder empty;
  EXPECT_THAT(error_of([&] { return Tokenizer(empty.path()); }),
              HasSubstr("tokenizer.json is missing"));
  EXPECT_THAT(load_error(R"({"model": {"voc)"), HasSubstr("tokenizer.json is damaged"));
  EXPECT_THAT(load_error("{}"), HasSubstr("'model' not found"));
  EXPECT_THAT(error_with(R"("model": {"vocab": {"a": 0}, "merges": ["a a"]})"),
              HasSubstr("'aa', which is not in its vocabulary"));
  EXPECT_THAT(error_with(R"("added_tokens": [{"id": 4294967296, "content": "b"}])"),
              HasSubstr("4294967296 is out of range"));
  const std::string replace = R"("normalizer": {"type": "Replace", "content": "", "pattern": )";
  EXPECT_THAT(error_with(replace + R"({"Regex": "(a"}})"), HasSubstr("'(a' is wrong"));
  EXPECT_THAT(error_with(replace + R"({"Regex": "a*"}})"), HasSubstr("can match an empty text"));
}

TEST(StreamDecoder, HoldsACharacterBackUntilItsLastByte) {
  for (const char* kind : {"gpt2", "mistral"}) {
    const Tokenizer tokenizer = load(kind);
    const Ids ids = plain_ids(tokenizer, "\n𝄞");
    const auto bytes = std::span(ids).last(4);

    StreamDecoder decoder(tokenizer, plain_ids(tokenizer, "the"));
    for (const int32_t id : bytes.first(3)) EXPECT_EQ(decoder.push(id), "");
    EXPECT_EQ(decoder.push(bytes[3]), "𝄞");
    EXPECT_EQ(decoder.finish(), "");

    EXPECT_EQ(tokenizer.decode(std::span(ids).first(ids.size() - 1)), "\n\uFFFD");
  }
}

TEST(StreamDecoder, KeepsALeadingSpaceOnlyAfterText) {
  const Tokenizer tokenizer = load("llama2");
  const Ids the = plain_ids(tokenizer, "the");
  ASSERT_EQ(the.size(), 1);
  EXPECT_EQ(StreamDecoder(tokenizer, tokenizer.encode("weft")).push(the[0]), " the");
  EXPECT_EQ(StreamDecoder(tokenizer, tokenizer.encode("")).push(the[0]), "the");
}

}  // namespace
}  // namespace weft
