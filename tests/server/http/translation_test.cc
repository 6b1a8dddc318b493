// The corners of reading requests and writing answers that a real model does not reach on demand.
#include <gmock/gmock.h>

#include <limits>

#include "weft/server/frontend/json.h"
#include "weft/server/http/answer_writer.h"
#include "weft/server/http/logprobs.h"
#include "weft/tests/server/fake_replica.h"

namespace weft::test {
namespace {

using http::Dialect;

http::GenerationBody completion(const std::string& fields) {
  return http::read_generation(Dialect::kCompletion, R"({"prompt": "A", )" + fields + "}",
                               fake_served_model());
}

TEST(Requests, NumbersKeepTheirWholeRange) {
  EXPECT_EQ(completion(R"("seed": 18446744073709551615)").request.seed, ~std::uint64_t{0});
  EXPECT_EQ(completion(R"("seed": -2)").request.seed, ~std::uint64_t{1});
  EXPECT_EQ(completion(R"("seed": -1)").request.seed, std::nullopt);
  EXPECT_EQ(completion(R"("max_tokens": 4294967297)").request.max_tokens, 4294967297);
  EXPECT_EQ(completion(R"("max_tokens": 1e2)").request.max_tokens, 100);
  EXPECT_EQ(completion(R"("temperature": 1e-300)").request.temperature, 1e-300);
  EXPECT_THROW(completion(R"("max_tokens": 9223372036854775808)"), InvalidField);
  EXPECT_THROW(completion(R"("max_tokens": 1e19)"), InvalidField);
}

TEST(Requests, NestingStopsAtTheLimit) {
  const auto nested = [](int depth) {
    return R"("metadata": )" + std::string(depth - 1, '[') + std::string(depth - 1, ']');
  };
  EXPECT_NO_THROW(completion(nested(kMaxJsonDepth)));
  EXPECT_THROW(completion(nested(kMaxJsonDepth + 1)), InvalidField);
}

TEST(Requests, ATemplateGetsKeysInTheirOrderAndNoneThatAreUnset) {
  const auto generation = http::read_generation(Dialect::kChat, R"({
    "chat_template_kwargs": {"z": {"b": 1, "a": null}, "y": 2},
    "messages": [{"role": "system", "name": "n", "content": "c"},
                 {"role": "assistant", "content": null, "refusal": null, "tool_calls": []}]})",
                                                fake_served_model());
  const auto& chat = std::get<Chat>(generation.request.prompts.at(0));
  EXPECT_EQ(chat.template_kwargs_json, R"({"z":{"b":1,"a":null},"y":2})");
  EXPECT_EQ(chat.messages_json, R"([{"role":"system","name":"n","content":"c"},)"
                                R"({"role":"assistant","content":null}])");
}

TEST(Quote, GivesOneLineOfUtf8) {
  EXPECT_EQ(quote("é\n\"\x01"), R"("é\n\"\u0001")");
  EXPECT_EQ(quote("a\xF0\x9F"), "\"a\uFFFD\"");
  EXPECT_EQ(quote("a\u2028b"), R"("a\u2028b")");
}

TEST(Logprobs, WhatJsonCannotSayBecomesOpenAisFloor) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
  const AnswerToken tokens[] = {
      {.id = 0, .logprob = -kInfinity, .top = {{1, -0.5F}, {kFakeVocab, kNan}}}};
  std::string json;
  http::append_completion_logprobs(json, tokens, fake_served_model());
  EXPECT_EQ(json, R"({"tokens":["A"],"token_logprobs":[-9999],"top_logprobs":[{"B":-0.5,)" +
                      fmt::format(R"("token_id:{}")", kFakeVocab) +
                      R"(:-9999,"A":-9999}],"text_offset":[0]})");
  json.clear();
  http::append_chat_logprobs(json, tokens, fake_served_model());
  EXPECT_EQ(json, R"({"content":[{"token":"A","logprob":-9999,"bytes":[65],"top_logprobs":[)"
                  R"({"token":"B","logprob":-0.5,"bytes":[66]},)"
                  R"({"token":"","logprob":-9999,"bytes":[]}]}],"refusal":null})");
}

TEST(AnswerWriter, ChatChoicesOpenInOrderWhicheverSpeaksFirst) {
  const ServedModel model = fake_served_model();
  http::AnswerWriter writer({.request = {.n = 2}, .form = {Dialect::kChat, true}}, model);
  EXPECT_EQ(writer.write(Progress()).bytes, "");
  const std::string events = writer.write(Progress{.deltas = {{.index = 1, .text = "A"}}}).bytes;
  EXPECT_THAT(events, testing::ContainsRegex(R"("index":0,"delta":."role".*)"
                                             R"("index":1,"delta":."role".*)"
                                             R"("index":1,"delta":."content":"A")"));
}

}  // namespace
}  // namespace weft::test
