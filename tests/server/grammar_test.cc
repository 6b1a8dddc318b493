// Grammars on the request path: their cache, their masks, and their place among other requests.
#include <gmock/gmock.h>

#include <latch>

#include "weft/server/frontend/grammar_cache.h"
#include "weft/tests/server/fake_replica.h"

namespace weft::test {
namespace {

using ::testing::HasSubstr;
using Outcome = GrammarCache::Outcome;

GrammarSpec regex(std::string pattern) {
  return {.format = GrammarSpec::Regex{std::move(pattern)}, .format_field = "regex"};
}

class GrammarCacheTest : public testing::Test {
 protected:
  void start(const GrammarCacheOptions& options = {}) {
    cache_.emplace(GrammarCompiler(*fake_served_model().tokenizer, kFakeVocab), options);
  }

  std::future<Outcome> ask(const std::string& pattern, const std::stop_token& cancelled = {}) {
    const auto outcome = std::make_shared<std::promise<Outcome>>();
    cache_->get(regex(pattern), cancelled, [=](const Outcome& one) { outcome->set_value(one); });
    return outcome->get_future();
  }

  std::shared_ptr<const CompiledGrammar> get(const std::string& pattern) {
    return std::get<0>(ask(pattern).get());
  }

  // Keeps the thread for slow grammars inside a callback, until `release_`.
  void hold_slow_thread() {
    const auto held = std::make_shared<std::latch>(1);
    cache_->get(regex(".{30}A"), {},
                [held, released = release_.get_future().share()](const Outcome&) {
                  held->count_down();
                  released.wait();
                });
    held->wait();
  }

  std::optional<GrammarCache> cache_;
  std::promise<void> release_;
};

TEST_F(GrammarCacheTest, ASlowGrammarIsCompiledOnceForAllAndHoldsUpNoQuickOne) {
  start();
  hold_slow_thread();
  std::stop_source stop;
  auto leaving = ask(".{30}B", stop.get_token());
  auto first = ask(".{30}B");
  auto second = ask(".{30}B");
  auto abandoned = ask(".{30}C", stop.get_token());
  stop.request_stop();
  EXPECT_NE(get("A+"), nullptr);
  const RequestError refusal = std::get<RequestError>(ask("(").get());
  EXPECT_EQ(refusal.kind, RequestError::Kind::kInvalid);
  EXPECT_EQ(refusal.field, "regex");
  release_.set_value();
  EXPECT_EQ(std::get<0>(first.get()), std::get<0>(second.get()));
  EXPECT_THROW(leaving.get(), std::future_error);
  EXPECT_THROW(abandoned.get(), std::future_error);
}

TEST_F(GrammarCacheTest, AFullQueueRefusesNewGrammarsAndClosingDropsTheRest) {
  start({.max_waiting = 1});
  hold_slow_thread();
  auto waiting = ask(".{30}B");
  EXPECT_EQ(std::get<RequestError>(ask("A").get()).kind, RequestError::Kind::kOverloaded);
  const std::jthread closer([&] { cache_->close(); });
  // Until it is closed, this is refused.
  EXPECT_TRUE(eventually([&] {
    bool was_called = false;
    cache_->get(regex("A"), {}, [&](const Outcome&) { was_called = true; });
    return !was_called;
  }));
  release_.set_value();
  EXPECT_THROW(waiting.get(), std::future_error);
}

TEST_F(GrammarCacheTest, ACancelledSlowGrammarGivesUpItsPlace) {
  start({.max_slow_waiting = 1});
  hold_slow_thread();
  std::stop_source stop;
  std::future<Outcome> both[] = {ask(".{30}B", stop.get_token()), ask(".{30}C", stop.get_token())};
  const auto is_ready = [](const std::future<Outcome>& one) {
    return one.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  };
  // One is refused, so the other has the place.
  EXPECT_TRUE(eventually([&] { return std::ranges::any_of(both, is_ready); }));
  stop.request_stop();
  auto next = ask(".{30}D");
  EXPECT_TRUE(eventually([&] { return std::ranges::all_of(both, is_ready); }));
  release_.set_value();
  EXPECT_EQ(next.get().index(), 0);
}

TEST_F(GrammarCacheTest, KeepsTheLastUsedThatFit) {
  start();
  start({.max_bytes = get("A+")->bytes() * 5 / 2});
  const auto a = get("A+");
  const auto b = get("B+");
  EXPECT_EQ(get("A+"), a);
  get("C+");
  EXPECT_EQ(get("A+"), a);
  EXPECT_NE(get("B+"), b);
}

class FixedGrammar final : public Grammar {
 public:
  explicit FixedGrammar(std::vector<std::uint32_t> bits) { matcher_.bits = std::move(bits); }
  std::unique_ptr<Matcher> start() const override { return std::make_unique<Fixed>(matcher_); }

 private:
  struct Fixed final : Matcher {
    std::span<const std::uint32_t> allowed_after(std::span<const TokenId> /*output*/) override {
      return bits;
    }
    std::vector<std::uint32_t> bits;
  };

  Fixed matcher_;
};

TEST(MaskMaker, SendsEachMaskOnceAndASparseOneAsIds) {
  const std::vector<std::uint32_t> dense{7, 7, 7, 7};
  const FixedGrammar grammars[] = {FixedGrammar(dense), FixedGrammar({0, 2, 0, 1})};
  const std::vector<std::uint32_t> expected[] = {dense, {33, 96}};
  std::vector<std::unique_ptr<Matcher>> matchers(64);
  MaskRequests requests;
  for (int slot = 0; slot < 64; ++slot) {
    requests.rows.push_back({1, slot, &grammars[slot % 2], &matchers[slot]});
  }
  MaskMaker maker(4);
  for (int step = 0; step < 100; ++step) {
    const std::vector<TokenMask> masks = maker.make(requests).sample.masks;
    ASSERT_EQ(masks.size(), 64);
    std::vector<std::vector<std::uint32_t>> sent;
    for (const auto& [slot, allowed] : masks) {
      if (!allowed.empty()) sent.push_back(allowed);
      EXPECT_EQ(sent.at(sent.size() - 1), expected[slot % 2]);
    }
    EXPECT_EQ(sent.size(), 2);
  }
}

TEST(MaskMaker, SkipsTheRestOfAJobThatHasFailed) {
  struct Failing final : Grammar {
    std::unique_ptr<Matcher> start() const override {
      ++starts;
      throw GrammarError("tools", "too slow");
    }
    mutable int starts = 0;
  } failing;
  const FixedGrammar sound({1});
  std::unique_ptr<Matcher> matchers[3];
  const MaskMaker::Masks masks = MaskMaker(1).make({.rows = {{1, 0, &failing, &matchers[0]},
                                                             {2, 1, &sound, &matchers[1]},
                                                             {1, 2, &failing, &matchers[2]}}});
  EXPECT_EQ(failing.starts, 1);
  EXPECT_EQ(masks.failures.at(1).field, "tools");
  EXPECT_EQ(masks.sample.masks.size(), 1);
}

Progress answer_of(FakeReplica& fake, Request request, Delivery delivery = Delivery::kWhole) {
  const auto buffer = std::make_shared<AnswerBuffer>(delivery, [] {});
  fake.frontend.generate(std::move(request), buffer);
  std::optional<Progress> progress;
  EXPECT_TRUE(eventually([&] { return (progress = buffer->take()).has_value(); }));
  return progress.value();
}

TEST(Frontend, EachChoiceFollowsTheGrammarToItsEndEvenWithIgnoreEos) {
  ServedModel model = fake_served_model();
  model.defaults.eos_token_ids = {kFakeVocab - 1};
  FakeReplica fake(model);
  Request request{.prompts = {"ABC", "D"}, .n = 3, .grammar = regex("[A-C]{2}(XY|Z){1,9}")};
  for (const bool ignore_eos : {false, true}) {
    request.ignore_eos = ignore_eos;
    const Progress whole = answer_of(fake, request);
    ASSERT_EQ(whole.deltas.size(), 6);
    for (const Delta& choice : whole.deltas) {
      EXPECT_THAT(choice.text,
                  testing::MatchesRegex(ignore_eos ? "[A-C]{2}(XY|Z){9}" : "[A-C]{2}(XY|Z){1,9}"));
      EXPECT_EQ(choice.finish, FinishReason::kStop);
    }
  }
}

TEST(Frontend, TheMatchersOfOneRequestAndOfAllHaveALimit) {
  ServedModel model = fake_served_model();
  model.defaults.eos_token_ids = {kFakeVocab - 1};
  const GrammarCompiler compiler(*model.tokenizer, kFakeVocab);
  Request request{.prompts = {"ABC"}, .n = 3, .grammar = regex("[A-C]{2}")};
  const auto grammar = compiler.compile(compiler.translate(*request.grammar));
  FakeReplica fake(model, {.max_matcher_bytes = 8 * grammar->bytes_per_choice()});
  const RequestError refusal = answer_of(fake, request).error.value();
  EXPECT_EQ(refusal.kind, RequestError::Kind::kInvalid);
  EXPECT_EQ(refusal.field, "regex");

  request.n = 2;
  fake.second_rank = FakeRanks::Rank::kSilent;
  std::vector<std::shared_ptr<AnswerBuffer>> open;
  while (open.size() < 4) {
    fake.frontend.generate(
        request, open.emplace_back(std::make_shared<AnswerBuffer>(Delivery::kWhole, [] {})));
  }
  ASSERT_TRUE(eventually([&] { return fake.frontend.status().preparing_requests == 0; }));
  EXPECT_EQ(answer_of(fake, request).error.value().kind, RequestError::Kind::kOverloaded);
  open.front()->cancel();
  EXPECT_TRUE(eventually([&] { return !answer_of(fake, request, Delivery::kStream).error; }));
}

TEST(Frontend, AStreamBeginsWithTheRefusalOfItsGrammar) {
  FakeReplica fake;
  const auto error_for = [&](const char* pattern) {
    const Request request{.prompts = {"ABC"}, .grammar = regex(pattern)};
    return answer_of(fake, request, Delivery::kStream).error.value();
  };
  EXPECT_THAT(error_for("(").message, HasSubstr("regex cannot be enforced"));
  EXPECT_EQ(error_for("A").field, "stop_token_ids");
  EXPECT_EQ(fake.frontend.status().preparing_requests, 0);
}

}  // namespace
}  // namespace weft::test
