// Where requests go, and what becomes of them when a replica is lost.
#include <gmock/gmock.h>

#include <random>

#include "weft/tests/server/fake_replica.h"

namespace weft::test {
namespace {

using ::testing::HasSubstr;

class Collector final : public JobListener {
 public:
  bool on_output(JobOutput output) override {
    const std::lock_guard lock(mutex_);
    tokens_[{output.job, output.choice}].push_back(output.token.value().chosen.token);
    finished += output.finish ? 1 : 0;
    return true;
  }
  void on_abort(const std::string& cause) override { fail("abort: " + cause); }
  void on_fault(const std::string& cause) override { fail("fault: " + cause); }
  void on_invalid(const std::string& /*field*/, const std::string& cause) override { fail(cause); }

  std::vector<TokenId> tokens(JobId job, int choice = 0) {
    const std::lock_guard lock(mutex_);
    return tokens_[{job, choice}];
  }
  std::string error() {
    const std::lock_guard lock(mutex_);
    return error_;
  }

  std::atomic<int> finished = 0;
  std::stop_source stop;

 private:
  void fail(const std::string& cause) {
    stop.request_stop();
    const std::lock_guard lock(mutex_);
    error_ = cause;
  }

  std::mutex mutex_;
  std::map<std::pair<JobId, int>, std::vector<TokenId>> tokens_;
  std::string error_;
};

Job job_of(JobId id, int prompt_tokens, int max_tokens) {
  return {.id = id,
          .prompt = fake_answer({}, id, prompt_tokens),
          .sampling = {.seed = id},
          .max_tokens = max_tokens};
}

// What it allows depends on every token so far: a single token, or about half of them.
class FakeGrammar final : public Grammar {
 public:
  explicit FakeGrammar(std::size_t fails_at = SIZE_MAX) : fails_at_(fails_at) {}

  static std::uint64_t allowed(std::span<const TokenId> output) {
    std::uint64_t hash = 1;
    for (const TokenId token : output) hash = fake_hash(hash, token);
    const std::uint64_t one = std::uint64_t{1} << (hash >> 40) % kFakeVocab;
    return output.size() % 3 == 0 ? one : one | hash >> (64 - kFakeVocab);
  }

  std::unique_ptr<Matcher> start() const override { return std::make_unique<Follower>(fails_at_); }

 private:
  struct Follower final : Matcher {
    explicit Follower(std::size_t limit) : fails_at(limit) {}

    std::span<const std::uint32_t> allowed_after(std::span<const TokenId> output) override {
      if (output.size() == fails_at) throw std::runtime_error("a dead end");
      seen.insert(seen.end(), output.begin() + std::ssize(seen), output.end());
      const std::uint64_t all = allowed(seen);
      bits = {static_cast<std::uint32_t>(all), static_cast<std::uint32_t>(all >> 32)};
      return bits;
    }

    std::size_t fails_at;
    std::vector<TokenId> seen;
    std::vector<std::uint32_t> bits;
  };

  std::size_t fails_at_;
};

std::vector<TokenId> answer_to(const Job& job, std::uint64_t seed) {
  if (!job.grammar) return fake_answer(job.prompt, seed, job.max_tokens);
  std::vector<TokenId> context = job.prompt;
  std::vector<TokenId> output;
  while (std::ssize(output) < job.max_tokens) {
    const std::uint64_t allowed = FakeGrammar::allowed(output);
    std::vector<TokenId> banned;
    for (TokenId token = 0; token < kFakeVocab; ++token) {
      if ((allowed >> token & 1) == 0) banned.push_back(token);
    }
    context.push_back(output.emplace_back(fake_next_token(context, seed, banned)));
  }
  return output;
}

class RouterTest : public testing::Test {
 protected:
  ~RouterTest() override {
    for (int index = 0; index < 2; ++index) router_.vacate(index, /*by_loss=*/false);
  }

  // `prepare` runs before the first step can.
  FakeRanks& start(int index, const std::function<void(FakeRanks&)>& prepare = nullptr,
                   const SchedulerOptions& limits = kFakeLimits) {
    FakeRanks& ranks = ranks_[index].emplace(limits);
    if (prepare) prepare(ranks);
    router_.seat(index, ranks.replica);
    return ranks;
  }

  static void freeze(FakeRanks& ranks) { ranks.second_rank = FakeRanks::Rank::kSilent; }

  static auto freeze_after(int steps) {
    return [steps](FakeRanks& ranks) {
      ranks.on_step = [&ranks, steps](const Forward& /*step*/) {
        if (ranks.steps >= steps) freeze(ranks);
      };
    };
  }

  std::shared_ptr<Collector> submit(const std::vector<Job>& jobs) {
    auto collector = std::make_shared<Collector>();
    Order order{.listener = collector, .cancelled = collector->stop.get_token()};
    for (const Job& job : jobs) order.entries.push_back({job});
    router_.submit(std::move(order));
    return collector;
  }

  static void expect_answer(Collector& collector, const Job& job) {
    for (int choice = 0; choice < job.choices; ++choice) {
      const std::uint64_t seed = job.sampling.seed + choice * 0x9E3779B97F4A7C15;
      EXPECT_EQ(collector.tokens(job.id, choice), answer_to(job, seed));
    }
    EXPECT_EQ(collector.error(), "");
  }

  std::optional<FakeRanks> ranks_[2];
  Router router_{2};
};

TEST_F(RouterTest, SpreadsRequestsByLoad) {
  const Replica& first = start(0, freeze).replica;
  const Replica& second = start(1, freeze).replica;
  Job wide = job_of(1, 5, 5);
  wide.choices = 3;
  submit({wide});
  for (JobId id = 2; id < 9; ++id) submit({job_of(id, 5, 5)});
  EXPECT_TRUE(eventually([&] { return first.open_choices() == 5 && second.open_choices() == 5; }));
}

TEST_F(RouterTest, APrefixDrawsRequestsUntilItsReplicaIsFullAndOnlyWithItsSalt) {
  const Replica& first = start(0, freeze).replica;
  const Replica& second = start(1, freeze).replica;
  const auto send = [&](JobId id, const char* salt, int on_first, int on_second) {
    Job job = job_of(1, 1000, 5);
    job.id = id;
    job.cache_salt = salt;
    submit({job});
    EXPECT_TRUE(eventually(
        [&] { return first.open_choices() == on_first && second.open_choices() == on_second; }));
  };
  send(1, "", 1, 0);
  send(2, "", 2, 0);
  send(3, "salt", 2, 1);
  send(4, "", 3, 1);
  send(5, "", kFakeLimits.max_num_seqs, 1);
  send(6, "", kFakeLimits.max_num_seqs, 2);
}

TEST_F(RouterTest, HoldsRequestsWhileNoReplicaIsUpAndTellsOfReadiness) {
  std::vector<bool> told;
  router_.watch_readiness([&](bool ready) { told.push_back(ready); });
  const Job job = job_of(1, 5, 5);
  const auto held = submit({job});
  submit({job_of(2, 5, 5)})->stop.request_stop();
  EXPECT_EQ(router_.status().held, 1);
  start(0);
  ASSERT_TRUE(eventually([&] { return held->finished == 1; }));
  expect_answer(*held, job);
  router_.vacate(0, /*by_loss=*/true);
  const auto late = submit({job_of(3, 5, 5)});
  router_.close("no restart is left");
  EXPECT_EQ(late->error(), "abort: no restart is left");
  EXPECT_THAT(told, testing::ElementsAre(false, true, false, false));
}

TEST_F(RouterTest, NoTokenIsLostOrRepeatedOverLossesAtRandomSteps) {
  std::mt19937 random(7);
  const auto between = [&](int low, int high) {
    return std::uniform_int_distribution(low, high)(random);
  };
  std::vector<std::pair<std::vector<Job>, std::shared_ptr<Collector>>> requests;
  for (JobId id = 1; id < 40;) {
    std::vector<Job> jobs(between(1, 2));
    for (Job& job : jobs) {
      job = job_of(id++, between(1, 20), between(1, 300));
      job.choices = between(1, 3);
      if (id % 2 == 0) job.grammar = std::make_shared<FakeGrammar>();
    }
    requests.emplace_back(jobs, submit(jobs));
  }
  // Each life is long enough for a suspect to be acquitted, and they take turns.
  int losses = 0;
  for (int index = 0;; index = 1 - index, ++losses) {
    FakeRanks& ranks = start(index, freeze_after(between(40, 90)));
    const auto is_frozen = [&] { return ranks.second_rank == FakeRanks::Rank::kSilent; };
    ASSERT_TRUE(eventually([&] { return is_frozen() || ranks.replica.open_choices() == 0; }));
    if (!is_frozen()) break;
    router_.vacate(index, /*by_loss=*/true);
    EXPECT_EQ(router_.take_excused_losses(index), 0);
  }
  EXPECT_GT(losses, 20);
  for (int index = 0; index < 2; ++index) router_.vacate(index, /*by_loss=*/false);
  for (const auto& [jobs, collector] : requests) {
    for (const Job& job : jobs) expect_answer(*collector, job);
  }
}

TEST_F(RouterTest, GrammarsHoldOverPreemptionAndOnlyTheirStepsTravelInHalves) {
  SchedulerOptions tight = kFakeLimits;
  tight.max_model_len = 256;
  tight.kv_blocks = 8;
  FakeRanks& ranks = start(0, nullptr, tight);
  const auto plain = submit({job_of(1, 40, 20)});
  ASSERT_TRUE(eventually([&] { return plain->finished == 1; }));
  EXPECT_EQ(ranks.halved_steps, 0);

  std::vector<Job> jobs;
  for (JobId id = 2; id < 8; ++id) {
    Job& job = jobs.emplace_back(job_of(id, 20, 150));
    job.choices = 2;
    job.stop_tokens = {kFakeVocab};  // So that it is not known to be long.
    job.min_tokens = 3;
    if (id != 4) job.grammar = std::make_shared<FakeGrammar>();
  }
  const auto answers = submit(jobs);
  ASSERT_TRUE(eventually([&] { return answers->finished == 12; }));
  for (const Job& job : jobs) expect_answer(*answers, job);
  EXPECT_GT(ranks.replica.status().load.preemptions, 0);
  EXPECT_GT(ranks.halved_steps, 0);
}

TEST_F(RouterTest, AGrammarThatFailsEndsItsOwnRequestAlone) {
  Job failing = job_of(1, 5, 50);
  Job sound = job_of(2, 5, 50);
  failing.choices = 2;
  failing.grammar = std::make_shared<FakeGrammar>(7);
  sound.grammar = std::make_shared<FakeGrammar>();
  const auto failed = submit({failing});
  const auto served = submit({sound});
  const FakeRanks& ranks = start(0);
  ASSERT_TRUE(eventually([&] { return served->finished == 1 && ranks.is_idle(); }));
  expect_answer(*served, sound);
  EXPECT_EQ(failed->error(), "fault: a dead end");
  EXPECT_EQ(failed->tokens(1).size(), 7);
}

TEST_F(RouterTest, OnlyTheRequestThatEndsItsRanksWhileAloneFails) {
  const Job poison = job_of(2, 5, 50);
  const std::vector<Job> innocent = {job_of(1, 5, 50), job_of(3, 5, 50), job_of(4, 5, 50)};
  const auto first = submit({innocent[0]});
  const auto culprit = submit({poison});
  const auto others = submit({innocent[1], innocent[2]});

  // The ranks die at its position 20.
  const auto arm = [&](FakeRanks& ranks) {
    ranks.on_step = [&, slot = -1](const Forward& step) mutable {
      for (const Admission& admission : step.admissions) {
        if (admission.slot == slot) slot = -1;
        if (admission.sampling.seed == poison.sampling.seed) slot = admission.slot;
      }
      for (const Span& span : step.spans) {
        if (span.slot == slot && span.position + span.size() > 20) freeze(ranks);
      }
    };
  };
  for (int loss = 1; loss <= 3; ++loss) {
    const int seat = loss == 2 ? 1 : 0;
    FakeRanks& ranks = start(seat, arm);
    ASSERT_TRUE(eventually([&] { return ranks.second_rank == FakeRanks::Rank::kSilent; }));
    router_.vacate(seat, /*by_loss=*/true);
    EXPECT_EQ(router_.take_excused_losses(0), loss == 3 ? 2 : 0);
    EXPECT_EQ(router_.take_excused_losses(1), loss == 3 ? 1 : 0);
  }
  EXPECT_EQ(router_.take_excused_losses(0), 0);
  EXPECT_THAT(culprit->error(), HasSubstr("fault: the ranks were lost 3 times in a row"));
  start(0, arm);
  ASSERT_TRUE(eventually([&] { return first->finished == 1 && others->finished == 2; }));
  expect_answer(*first, innocent[0]);
  expect_answer(*others, innocent[1]);
  expect_answer(*others, innocent[2]);
}

TEST_F(RouterTest, AShrunkenReplicaGetsOnlyWhatItHasRoomFor) {
  SchedulerOptions shrunken = kFakeLimits;
  shrunken.max_model_len = 64;
  start(0, nullptr, shrunken);
  const auto refused = submit({job_of(1, 100, 5)});
  ASSERT_TRUE(eventually([&] { return !refused->error().empty(); }));
  EXPECT_THAT(refused->error(), HasSubstr("needs room for 101 tokens"));
  start(1);
  const Job job = job_of(2, 100, 5);
  const auto served = submit({job});
  ASSERT_TRUE(eventually([&] { return served->finished == 1; }));
  expect_answer(*served, job);
}

TEST_F(RouterTest, CountsSpanRestarts) {
  std::int64_t queried = 0;
  for (JobId id = 1; id <= 2; ++id) {
    start(0);
    const auto answer = submit({job_of(id, 10, 1)});
    ASSERT_TRUE(eventually([&] { return answer->finished == 1; }));
    router_.vacate(0, /*by_loss=*/true);
    EXPECT_EQ(router_.status().replicas[0].load.prefix_query_tokens, queried += 10);
    EXPECT_TRUE(router_.status().replicas[0].ranks.empty());
  }
}

}  // namespace
}  // namespace weft::test
