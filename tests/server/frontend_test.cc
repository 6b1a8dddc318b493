#include <gmock/gmock.h>

#include <cmath>
#include <numeric>

#include "weft/server/frontend/validate.h"
#include "weft/tests/server/fake_replica.h"
#include "weft/tests/support/errors.h"

namespace weft::test {
namespace {

using ::testing::ElementsAre;
using Ids = std::vector<std::int64_t>;

struct Reply {
  Delta answer{};  // The first choice.
  std::vector<Delta> choices{};
  Usage usage{};
  std::optional<RequestError> error{};
};

// A request whose whole answer is awaited.
class Asked {
 public:
  Asked(FakeReplica& fake, Request request) {
    const auto ended = std::make_shared<std::promise<void>>();
    ended_ = ended->get_future();
    buffer = std::make_shared<AnswerBuffer>(Delivery::kWhole, [ended] { ended->set_value(); });
    fake.frontend.generate(std::move(request), buffer);
  }

  Reply get() {
    ended_.get();
    const Progress whole = buffer->take().value();
    if (whole.error) return {.error = whole.error};
    return {whole.deltas.at(0), whole.deltas, whole.usage.value()};
  }

  std::shared_ptr<AnswerBuffer> buffer;

 private:
  std::future<void> ended_;
};

Asked ask(FakeReplica& fake, Request request) {
  return {fake, std::move(request)};
}

// The answer to "ABC" with seed 1.
std::vector<TokenId> expected_tokens(int count) {
  return fake_answer({0, 1, 2}, 1, count);
}

TEST(Frontend, AnswersAShortPromptWhileLongTextsHoldTheirThreads) {
  FakeReplica fake;
  std::promise<void> release;
  const std::shared_future<void> released = release.get_future();
  for (int i = 0; i < 64; ++i) {
    EXPECT_FALSE(fake.frontend.defer(1 << 20, [released] { released.wait(); }));
  }
  Asked huge = ask(fake, {.prompts = {std::string(1 << 20, 'A')}});
  EXPECT_FALSE(ask(fake, {.prompts = {"ABC"}, .max_tokens = 2}).get().error);
  release.set_value();
  EXPECT_THAT(huge.get().error.value().message, HasSubstr("tokens or more"));
}

TEST(Frontend, AnswersManyRequestsAsIfEachRanAlone) {
  FakeReplica fake;
  std::vector<Asked> requests;
  requests.reserve(20);
  for (int i = 0; i < 20; ++i) {
    requests.push_back(ask(fake, {.prompts = {"ABC"}, .seed = i, .max_tokens = 9}));
  }
  for (int i = 0; i < 20; ++i) {
    const Reply reply = requests[i].get();
    EXPECT_EQ(reply.answer.text, letters(fake_answer({0, 1, 2}, i, 9)));
    EXPECT_EQ(reply.answer.finish, FinishReason::kLength);
    EXPECT_EQ(reply.usage.prompt_tokens, 3);
    EXPECT_EQ(reply.usage.completion_tokens, 9);
  }
}

TEST(Frontend, AStopStringCutsTheTextAndEndsTheWork) {
  FakeReplica fake;
  const std::string text = letters(expected_tokens(10));
  const Delta answer =
      ask(fake, {.prompts = {"ABC"}, .seed = 1, .stop = {text.substr(7)}}).get().answer;
  EXPECT_EQ(answer.text, text.substr(0, 7));
  EXPECT_EQ(answer.tokens.size(), 10);
  EXPECT_EQ(answer.finish, FinishReason::kStop);
  EXPECT_TRUE(eventually([&] { return fake.is_idle(); }));
}

TEST(Frontend, TextHeldForAStopStringComesOutAtTheEnd) {
  FakeReplica fake;
  const std::string text = letters(expected_tokens(6));
  const Request request{
      .prompts = {"ABC"}, .seed = 1, .max_tokens = 6, .stop = {text.substr(3) + "!"}};
  EXPECT_EQ(ask(fake, request).get().answer.text, text);
}

TEST(Frontend, AnyEndOfSequenceTokenStopsAndAddsNoText) {
  ServedModel model = fake_served_model();
  model.defaults.eos_token_ids = {kFakeVocab, expected_tokens(3).back()};
  FakeReplica fake(model);
  Request request{.prompts = {"ABC"}, .seed = 1, .max_tokens = 8};
  const Delta answer = ask(fake, request).get().answer;
  EXPECT_EQ(answer.text, letters(expected_tokens(2)));
  EXPECT_EQ(answer.finish, FinishReason::kStop);

  request.ignore_eos = true;
  EXPECT_EQ(ask(fake, request).get().answer.text, letters(expected_tokens(8)));
}

TEST(Frontend, WithoutATokenizerTakesIdsAndRefusesText) {
  ServedModel model = fake_served_model();
  model.tokenizer.reset();
  FakeReplica fake(model);
  EXPECT_EQ(ask(fake, {.prompts = {Ids{1}}, .max_tokens = 4}).get().answer.tokens.size(), 4);
  for (const Request& request :
       {Request{.prompts = {"A"}}, Request{.prompts = {Ids{1}}, .stop = {"A"}}}) {
    const RequestError error = ask(fake, request).get().error.value();
    EXPECT_EQ(error.kind, RequestError::Kind::kInvalid);
    EXPECT_THAT(error.message, HasSubstr("tokenizer.json"));
  }
}

TEST(Frontend, CancellingTakesRequestsOutOfTheQueueAndTheBatch) {
  FakeReplica fake;
  fake.second_rank = FakeReplica::Rank::kSilent;
  std::vector<std::shared_ptr<AnswerBuffer>> answers(10);
  for (auto& answer : answers) answer = ask(fake, {.prompts = {"ABC"}}).buffer;
  const auto open_requests = [&] {
    const SchedulerStats load = fake.replica.status().load;
    return load.waiting + load.running;
  };
  ASSERT_TRUE(eventually([&] { return open_requests() == 10; }));
  for (const auto& answer : answers) answer->cancel();
  EXPECT_EQ(fake.frontend.status().open_requests, 0);
  EXPECT_TRUE(eventually([&] { return open_requests() == 0; }));
}

TEST(Frontend, AnAnswerThatOutgrowsItsBufferEndsWithItsWork) {
  using enum RequestError::Kind;
  for (const auto& [delivery, kind] :
       {std::pair(Delivery::kStream, kOverloaded), std::pair(Delivery::kWhole, kInvalid)}) {
    FakeReplica fake;
    const auto unread = std::make_shared<AnswerBuffer>(delivery, [] {}, /*capacity=*/1000);
    fake.frontend.generate({.prompts = {"ABC"}}, unread);
    ASSERT_TRUE(eventually([&] { return fake.frontend.status().open_requests == 0; }));
    EXPECT_LE(fake.frontend.status().generation_tokens, 1000 / sizeof(AnswerToken) + 1);
    std::optional<Progress> end;
    ASSERT_TRUE(eventually([&] { return (end = unread->take()) && end->is_last(); }));
    EXPECT_EQ(end->error.value().kind, kind);
    EXPECT_THAT(end->error->message, HasSubstr("1000 bytes"));
    EXPECT_TRUE(eventually([&] { return fake.is_idle(); }));
  }
}

TEST(Frontend, TheQueueIsBoundedInBytesToo) {
  FakeReplica fake(fake_served_model(), {.max_queue_bytes = 100'000});
  fake.second_rank = FakeReplica::Rank::kSilent;
  const Request large{.prompts = {Ids(4000, 1)}};  // Eight bytes for each id, and four for a copy.
  const Asked first = ask(fake, large);
  EXPECT_EQ(ask(fake, large).get().error.value().kind, RequestError::Kind::kOverloaded);
  EXPECT_TRUE(fake.frontend.defer(60'000, [] {}));
  first.buffer->cancel();
  EXPECT_TRUE(eventually([&] { return !fake.frontend.defer(60'000, [] {}); }));
}

TEST(Frontend, ChoicesShareTheRoomOfTheirStopStrings) {
  FakeReplica fake(fake_served_model(), {.max_queue_bytes = 2'000'000});
  Request request{.prompts = {"A"}, .n = 64, .max_tokens = 1};
  request.stop.assign(8, std::string(4000, 'Z'));  // A copy for each choice would take 18 MB.
  EXPECT_FALSE(ask(fake, request).get().error);

  request.stop.resize(64, request.stop.front());
  const RequestError error = ask(fake, request).get().error.value();
  EXPECT_EQ(error.kind, RequestError::Kind::kInvalid);
  EXPECT_THAT(error.message, HasSubstr("whole queue"));
}

TEST(Frontend, ClosingFailsOpenAndLaterRequestsWithTheCause) {
  FakeReplica fake;
  fake.second_rank = FakeReplica::Rank::kSilent;
  Asked open = ask(fake, {.prompts = {"ABC"}});
  ASSERT_TRUE(eventually([&] { return fake.steps == kMaxStepsInFlight; }));
  fake.give_up("rank 1 was lost");
  for (const Reply& outcome : {open.get(), ask(fake, {.prompts = {"A"}}).get()}) {
    EXPECT_EQ(outcome.error.value().kind, RequestError::Kind::kUnavailable);
    EXPECT_EQ(outcome.error->message, "rank 1 was lost");
  }
  EXPECT_FALSE(fake.frontend.ready());
  EXPECT_EQ(fake.frontend.status().generation_tokens, 0) << "a token needs all ranks";
}

TEST(Frontend, RanksThatDisagreeFailTheGroup) {
  FakeReplica fake;
  fake.second_rank = FakeReplica::Rank::kWrong;
  const Asked open = ask(fake, {.prompts = {"ABC"}});
  EXPECT_THAT(fake.failure.get_future().get(), HasSubstr("rank 1 and rank 0"));
  fake.give_up("");
  EXPECT_EQ(fake.frontend.status().generation_tokens, 0);
}

TEST(Frontend, DrainingRefusesNewRequestsAndWaitsUntilOldAnswersAreTaken) {
  FakeReplica fake;
  std::optional<Asked> old(ask(fake, {.prompts = {"ABC"}, .max_tokens = 40}));
  fake.router.drain();
  EXPECT_FALSE(fake.frontend.ready());
  EXPECT_EQ(ask(fake, {.prompts = {"A"}}).get().error.value().kind,
            RequestError::Kind::kUnavailable);
  EXPECT_EQ(old->get().usage.completion_tokens, 40);
  EXPECT_FALSE(fake.frontend.is_idle());
  old.reset();
  EXPECT_TRUE(eventually([&] { return fake.frontend.is_idle(); }));
}

TEST(JobSettings, TakesWhatIsUnsetFromTheModel) {
  ServedModel model = fake_served_model();
  model.defaults = {.eos_token_ids = {7},
                    .temperature = 0.5F,
                    .top_k = 9,
                    .top_p = 0.25F,
                    .min_p = 0.125F,
                    .repetition_penalty = 1.5F};
  const Job job = job_settings({.top_k = -1, .stop_token_ids = {3}}, model);
  EXPECT_THAT(job.stop_tokens, ElementsAre(3, 7));
  EXPECT_EQ(job.sampling,
            (SamplingParams{
                .temperature = 0.5F, .top_p = 0.25F, .min_p = 0.125F, .repetition_penalty = 1.5F}));
}

TEST(JobSettings, KeepsExtremeValuesWithinAFloatsRange) {
  const ServedModel model = fake_served_model();
  EXPECT_EQ(job_settings({.temperature = 1e-40}, model).sampling.temperature, 0);
  const Job job = job_settings({.temperature = 1e300,
                                .top_k = 1LL << 32,
                                .top_p = 1e-300,
                                .repetition_penalty = 1e-300,
                                .max_tokens = 1LL << 32},
                               model);
  EXPECT_TRUE(std::isfinite(job.sampling.temperature));
  EXPECT_EQ(job.sampling.top_k, 0);
  EXPECT_GT(job.sampling.top_p, 0);
  EXPECT_TRUE(std::isfinite(100 / job.sampling.repetition_penalty));
  EXPECT_EQ(job.max_tokens, model.max_model_len);
}

TEST(Frontend, RefusesBadInputByItsFieldsName) {
  using Stops = std::vector<std::string>;
  using Biases = decltype(Request::logit_bias);
  struct Case {
    Request request;
    const char* field;
    const char* cause;
  };
  const std::vector<Prompt> a = {"A"};
  Ids every_token(kFakeVocab);
  std::iota(every_token.begin(), every_token.end(), 0);
  const Case cases[] = {
      {{}, "prompt", "list of prompts is empty"},
      {{.prompts = {"A", ""}}, "prompt", "empty"},
      {{.prompts = {Ids(4096, 1)}}, "prompt", "4096 tokens"},
      {{.prompts = {Ids(4097, 1)}, .echo = true, .max_tokens = 0}, "prompt", "do not fit"},
      {{.prompts = {Ids{kFakeVocab}}}, "prompt", "token id 50 in prompt"},
      {{.prompts = {Ids{1LL << 32}}}, "prompt", "token id 4294967296"},
      {{.prompts = std::vector(kMaxPrompts + 1, a[0])}, "prompt", "2049 prompts"},
      {{.prompts = std::vector(kMaxPrompts, a[0]), .n = 3}, "n", "limit of 4096"},
      {{.prompts = a, .n = 0}, "n", "n is 0"},
      {{.prompts = a, .n = (1LL << 32) + 1}, "n", "from 1 to 128"},
      {{.prompts = a, .temperature = NAN}, "temperature", "nan"},
      {{.prompts = a, .top_k = -2}, "top_k", "-2"},
      {{.prompts = a, .top_p = 0}, "top_p", "above 0"},
      {{.prompts = a, .min_p = 1.5}, "min_p", "from 0 to 1"},
      {{.prompts = a, .repetition_penalty = 0}, "repetition_penalty", "above 0"},
      {{.prompts = a, .presence_penalty = NAN}, "presence_penalty", "from -2 to 2"},
      {{.prompts = a, .frequency_penalty = -2.5}, "frequency_penalty", "-2.5"},
      {{.prompts = a, .logit_bias = {{-1, 0}}}, "logit_bias", "token id -1"},
      {{.prompts = a, .logit_bias = {{1, 101}}}, "logit_bias", "-100 to 100"},
      {{.prompts = a, .logit_bias = {{1, 1}, {2, 1}, {1, 2}}}, "logit_bias", "1 twice"},
      {{.prompts = a, .logit_bias = Biases(kMaxLogitBiases + 1)}, "logit_bias", "1025 entries"},
      {{.prompts = a, .logprobs = 21}, "logprobs", "--max-logprobs"},
      {{.prompts = a, .max_tokens = 0}, "max_tokens", "with echo"},
      {{.prompts = a, .max_tokens = 2, .min_tokens = 3}, "min_tokens", "max_tokens"},
      {{.prompts = a, .min_tokens = 1, .stop_token_ids = every_token}, "min_tokens", "no token"},
      {{.prompts = a, .stop = Stops(kMaxStopStrings + 1, "A")}, "stop", "257 strings"},
      {{.prompts = a, .stop = {std::string(kMaxStopStringBytes + 1, 'A')}}, "stop", "4097 bytes"},
      {{.prompts = a, .stop_token_ids = {-1}}, "stop_token_ids", "token id -1"},
      {{.prompts = a, .cache_salt = std::string(1025, 's')}, "cache_salt", "1025 bytes"},
  };
  FakeReplica fake;
  for (const Case& bad : cases) {
    const RequestError error = ask(fake, bad.request).get().error.value();
    EXPECT_EQ(error.kind, RequestError::Kind::kInvalid) << error.message;
    EXPECT_EQ(error.field, bad.field) << error.message;
    EXPECT_THAT(error.message, HasSubstr(bad.cause));
  }
  EXPECT_EQ(fake.steps, 0);
  EXPECT_EQ(fake.frontend.status().open_requests, 0);
}

}  // namespace
}  // namespace weft::test
