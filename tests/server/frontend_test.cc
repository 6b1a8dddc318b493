#include <gmock/gmock.h>

#include <cmath>

#include "weft/server/frontend/validate.h"
#include "weft/tests/server/fake_replica.h"
#include "weft/tests/support/errors.h"

namespace weft::test {
namespace {

using ::testing::ElementsAre;
using Ids = std::vector<std::int64_t>;

struct Outcome {
  Delta answer{};
  std::optional<RequestError> error{};
};

class Collector final : public AnswerSink {
 public:
  void on_delta(Delta delta) override {
    answer_.append(std::move(delta));
    if (answer_.finish) outcome.set_value({answer_});
  }
  void on_error(const RequestError& error) override { outcome.set_value({answer_, error}); }

  std::promise<Outcome> outcome;

 private:
  Delta answer_;
};

std::future<Outcome> ask(FakeReplica& fake, Request request, std::stop_token cancelled = {}) {
  const auto sink = std::make_shared<Collector>();
  std::future<Outcome> outcome = sink->outcome.get_future();
  fake.frontend.generate(std::move(request), sink, std::move(cancelled));
  return outcome;
}

// The answer to "ABC" with seed 1.
std::vector<TokenId> expected_tokens(int count) {
  return fake_answer({0, 1, 2}, 1, count);
}

TEST(Frontend, AnswersAShortPromptWhileLongTextsHoldTheirThreads) {
  FakeReplica fake;
  std::promise<void> release;
  const std::shared_future<void> released = release.get_future();
  for (int i = 0; i < 64; ++i) fake.frontend.defer(1 << 20, [released] { released.wait(); });
  std::future<Outcome> huge = ask(fake, {.prompt = std::string(1 << 20, 'A')});
  EXPECT_FALSE(ask(fake, {.prompt = "ABC", .max_tokens = 2}).get().error);
  release.set_value();
  EXPECT_THAT(huge.get().error.value().message, HasSubstr("tokens or more"));
}

TEST(Frontend, AnswersManyRequestsAsIfEachRanAlone) {
  FakeReplica fake;
  std::vector<std::future<Outcome>> outcomes(20);
  for (int i = 0; i < 20; ++i)
    outcomes[i] = ask(fake, {.prompt = "ABC", .seed = i, .max_tokens = 9});
  for (int i = 0; i < 20; ++i) {
    const Delta answer = outcomes[i].get().answer;
    EXPECT_EQ(answer.text, letters(fake_answer({0, 1, 2}, i, 9)));
    EXPECT_EQ(answer.finish.value().reason, FinishReason::kLength);
    EXPECT_EQ(answer.finish->prompt_tokens, 3);
    EXPECT_EQ(answer.finish->completion_tokens, 9);
  }
}

TEST(Frontend, AStopStringCutsTheTextAndEndsTheWork) {
  FakeReplica fake;
  const std::string text = letters(expected_tokens(10));
  const Delta answer =
      ask(fake, {.prompt = "ABC", .seed = 1, .stop = {text.substr(7)}}).get().answer;
  EXPECT_EQ(answer.text, text.substr(0, 7));
  EXPECT_EQ(answer.tokens.size(), 10);
  EXPECT_EQ(answer.finish.value().reason, FinishReason::kStop);
  EXPECT_TRUE(eventually([&] { return fake.is_idle(); }));
}

TEST(Frontend, TextHeldForAStopStringComesOutAtTheEnd) {
  FakeReplica fake;
  const std::string text = letters(expected_tokens(6));
  const Request request{
      .prompt = "ABC", .seed = 1, .max_tokens = 6, .stop = {text.substr(3) + "!"}};
  EXPECT_EQ(ask(fake, request).get().answer.text, text);
}

TEST(Frontend, AnyEndOfSequenceTokenStopsAndAddsNoText) {
  ServedModel model = fake_served_model();
  model.defaults.eos_token_ids = {kFakeVocab, expected_tokens(3).back()};
  FakeReplica fake(model);
  Request request{.prompt = "ABC", .seed = 1, .max_tokens = 8};
  const Delta answer = ask(fake, request).get().answer;
  EXPECT_EQ(answer.text, letters(expected_tokens(2)));
  EXPECT_EQ(answer.finish.value().reason, FinishReason::kStop);

  request.ignore_eos = true;
  EXPECT_EQ(ask(fake, request).get().answer.text, letters(expected_tokens(8)));
}

TEST(Frontend, WithoutATokenizerTakesIdsAndRefusesText) {
  ServedModel model = fake_served_model();
  model.tokenizer.reset();
  FakeReplica fake(model);
  EXPECT_EQ(ask(fake, {.prompt = Ids{1}, .max_tokens = 4}).get().answer.tokens.size(), 4);
  for (const Request& request :
       {Request{.prompt = "A"}, Request{.prompt = Ids{1}, .stop = {"A"}}}) {
    const RequestError error = ask(fake, request).get().error.value();
    EXPECT_EQ(error.kind, RequestError::Kind::kInvalid);
    EXPECT_THAT(error.message, HasSubstr("tokenizer.json"));
  }
}

TEST(Frontend, CancellingTakesRequestsOutOfTheQueueAndTheBatch) {
  FakeReplica fake;
  fake.second_rank = FakeReplica::Rank::kSilent;
  std::stop_source cancel;
  for (int i = 0; i < 10; ++i) ask(fake, {.prompt = "ABC"}, cancel.get_token());
  const auto open_requests = [&] {
    const SchedulerStats load = fake.replica.status().load;
    return load.waiting + load.running;
  };
  ASSERT_TRUE(eventually([&] { return open_requests() == 10; }));
  cancel.request_stop();
  EXPECT_TRUE(eventually([&] { return open_requests() == 0; }));
}

TEST(Frontend, ClosingFailsOpenAndLaterRequestsWithTheCause) {
  FakeReplica fake;
  fake.second_rank = FakeReplica::Rank::kSilent;
  std::future<Outcome> open = ask(fake, {.prompt = "ABC"});
  ASSERT_TRUE(eventually([&] { return fake.steps == kMaxStepsInFlight; }));
  fake.replica.close("rank 1 was lost");
  for (const Outcome& outcome : {open.get(), ask(fake, {.prompt = "A"}).get()}) {
    EXPECT_TRUE(outcome.answer.tokens.empty()) << "a token counts only once all ranks have it";
    EXPECT_EQ(outcome.error.value().kind, RequestError::Kind::kUnavailable);
    EXPECT_EQ(outcome.error->message, "rank 1 was lost");
  }
}

TEST(Frontend, RanksThatDisagreeFailTheGroup) {
  FakeReplica fake;
  fake.second_rank = FakeReplica::Rank::kWrong;
  const Outcome outcome = ask(fake, {.prompt = "ABC"}).get();
  EXPECT_TRUE(outcome.answer.tokens.empty());
  EXPECT_EQ(outcome.error.value().kind, RequestError::Kind::kUnavailable);
  EXPECT_THAT(fake.failure.get_future().get(), HasSubstr("rank 1 and rank 0"));
}

TEST(MakeJob, TakesWhatIsUnsetFromTheModelAndAlwaysHasASeed) {
  ServedModel model = fake_served_model();
  model.defaults = {.eos_token_ids = {7}, .temperature = 0.5F, .top_k = 9, .top_p = 0.25F};
  const Job job = make_job(1, {.prompt = "BA", .top_k = -1, .stop_token_ids = {3}}, model);
  EXPECT_THAT(job.prompt, ElementsAre(1, 0));
  EXPECT_THAT(job.stop_tokens, ElementsAre(3, 7));
  EXPECT_EQ(job.sampling, (SamplingParams{0.5F, 0, 0.25F, job.sampling.seed}));
  EXPECT_NE(job.sampling.seed, make_job(2, {.prompt = "BA"}, model).sampling.seed);
  EXPECT_EQ(make_job(3, {.prompt = "A", .temperature = 1e-40F}, model).sampling.temperature, 0);
}

TEST(MakeJob, RefusesBadInputByName) {
  const ServedModel model = fake_served_model();
  const std::pair<Request, const char*> cases[] = {
      {{.prompt = ""}, "empty"},
      {{.prompt = Ids(4096, 1)}, "4096 tokens"},
      {{.prompt = Ids{kFakeVocab}}, "token id 50 in prompt"},
      {{.prompt = Ids{1LL << 32}}, "token id 4294967296"},
      {{.prompt = "A", .temperature = NAN}, "temperature"},
      {{.prompt = "A", .top_k = -2}, "top_k"},
      {{.prompt = "A", .top_p = 0}, "top_p"},
      {{.prompt = "A", .logprobs = 21}, "--max-logprobs"},
      {{.prompt = "A", .max_tokens = 0}, "max_tokens"},
      {{.prompt = "A", .stop = std::vector<std::string>(kMaxStopStrings + 1, "A")}, "257 strings"},
      {{.prompt = "A", .stop = {std::string(kMaxStopStringBytes + 1, 'A')}}, "4097 bytes"},
      {{.prompt = "A", .stop_token_ids = {-1}}, "token id -1 in stop_token_ids"},
  };
  for (const auto& bad : cases) {
    EXPECT_THAT(error_of([&] { make_job(1, bad.first, model); }), HasSubstr(bad.second));
  }
}

}  // namespace
}  // namespace weft::test
