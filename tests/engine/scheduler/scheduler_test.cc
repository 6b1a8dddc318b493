#include "weft/engine/scheduler/scheduler.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <deque>
#include <map>
#include <random>
#include <set>

#include "weft/tests/engine/scheduler/fake_model.h"

namespace weft::test {
namespace {

using ::testing::ElementsAre;

// A scheduler and a fake model, with the rules that every step must keep.
class Rig {
 public:
  explicit Rig(const SchedulerOptions& options)
      : scheduler(options), options_(options), model_(options.kv_blocks, options.kv_block_tokens) {}

  std::optional<Forward> launch() {
    std::optional<Forward> step = scheduler.schedule();
    if (!step) return step;
    expect_within_limits(*step);
    expect_no_reuse_in_flight(*step);
    Launched launched{.result = model_.run(*step)};
    for (const Span& span : step->spans) {
      EXPECT_TRUE(launched.slots.insert(span.slot).second);
      for (const BlockId block : model_.blocks_of(span.slot)) {
        EXPECT_TRUE(launched.blocks.insert(block).second);
      }
    }
    in_flight_.push_back(std::move(launched));
    EXPECT_LE(in_flight_.size(), kMaxStepsInFlight);
    return step;
  }

  bool land() {
    if (in_flight_.empty()) return false;
    for (const JobOutput& output : scheduler.complete(in_flight_.front().result)) {
      EXPECT_FALSE(finishes.contains(output.job));
      answers[output.job].push_back(output.token->chosen.token);
      if (output.finish) finishes[output.job] = *output.finish;
    }
    in_flight_.pop_front();
    return true;
  }

  // Keeps the pipeline full for one step. False once there is nothing left to do.
  bool advance() {
    while (launch()) {
    }
    return land();
  }

  void drain() {
    for (int steps = 0; advance(); ++steps) ASSERT_LT(steps, 100'000);
    const SchedulerStats stats = scheduler.stats();
    EXPECT_EQ(stats.waiting, 0);
    EXPECT_EQ(stats.running, 0);
    EXPECT_EQ(stats.kv_blocks_in_use, 0);
  }

  Scheduler scheduler;
  std::map<JobId, std::vector<TokenId>> answers;
  std::map<JobId, FinishReason> finishes;

 private:
  struct Launched {
    StepResult result;
    std::set<int> slots{};
    std::set<BlockId> blocks{};
  };

  void expect_within_limits(const Forward& step) const {
    int tokens = 0;
    for (const Span& span : step.spans) {
      tokens += span.size();
      EXPECT_LT(span.slot, options_.max_num_seqs);
      EXPECT_LT(span.position + span.size(), options_.max_model_len);
    }
    EXPECT_GT(tokens, 0);
    EXPECT_LE(tokens, options_.max_num_batched_tokens);
  }

  void expect_no_reuse_in_flight(const Forward& step) const {
    for (const Launched& earlier : in_flight_) {
      for (const Admission& admission : step.admissions) {
        EXPECT_FALSE(earlier.slots.contains(admission.slot));
      }
      for (const Span& span : step.spans) {
        for (const BlockId block : span.new_blocks) EXPECT_FALSE(earlier.blocks.contains(block));
      }
    }
  }

  SchedulerOptions options_;
  FakeModel model_;
  std::deque<Launched> in_flight_;
};

constexpr SchedulerOptions kSmall{.max_model_len = 32,
                                  .max_num_seqs = 4,
                                  .max_num_batched_tokens = 8,
                                  .kv_blocks = 8,
                                  .kv_block_tokens = 4};

Job job(JobId id, int prompt_tokens, int max_tokens) {
  return {.id = id,
          .prompt = fake_answer({}, id, prompt_tokens),
          .sampling = {.seed = id},
          .max_tokens = max_tokens};
}

std::vector<TokenId> expected_answer(const Job& job, int max_model_len = kSmall.max_model_len) {
  const int count = std::min<int>(job.max_tokens, max_model_len - job.prompt.size());
  std::vector<TokenId> answer = fake_answer(job.prompt, job.sampling.seed, count);
  const auto stop = std::ranges::find_first_of(answer, job.stop_tokens);
  if (stop != answer.end()) answer.erase(stop + 1, answer.end());
  return answer;
}

std::vector<int> span_sizes(const std::optional<Forward>& step) {
  std::vector<int> sizes;
  for (const Span& span : step.value().spans) sizes.push_back(span.size());
  return sizes;
}

TEST(Scheduler, CutsALongPromptAndKeepsDecodingBesideIt) {
  Rig rig(kSmall);
  rig.scheduler.add(job(1, 2, 10));
  rig.scheduler.add(job(2, 15, 1));
  EXPECT_THAT(span_sizes(rig.launch()), ElementsAre(2, 6));
  EXPECT_THAT(span_sizes(rig.launch()), ElementsAre(1, 7));
  rig.land();
  EXPECT_THAT(span_sizes(rig.launch()), ElementsAre(1, 2));
  rig.drain();
  EXPECT_EQ(rig.answers[2], expected_answer(job(2, 15, 1)));
}

TEST(Scheduler, SendsTheNextStepBeforeItsTokenIsKnown) {
  Rig rig(kSmall);
  rig.scheduler.add(job(1, 4, 10));
  rig.launch();
  EXPECT_THAT(rig.launch().value().spans,
              ElementsAre(Span{.position = 4, .new_blocks = {1}, .sample = true}));
  EXPECT_FALSE(rig.launch());
}

TEST(Scheduler, NeverRunsPastMaxTokens) {
  Rig rig(kSmall);
  rig.scheduler.add(job(1, 4, 1));
  EXPECT_TRUE(rig.launch());
  EXPECT_FALSE(rig.launch());
  rig.drain();
  EXPECT_EQ(rig.finishes.at(1), FinishReason::kLength);
}

TEST(Scheduler, DiscardsTheTokenPastAStopAndFreesBlocksOnlyAfterItsStep) {
  Rig rig(kSmall);
  Job stopping = job(1, 4, 10);
  stopping.stop_tokens = {expected_answer(stopping).front()};
  rig.scheduler.add(stopping);
  rig.advance();
  EXPECT_EQ(rig.finishes.at(1), FinishReason::kStop);
  EXPECT_EQ(rig.scheduler.stats().kv_blocks_in_use, 2);
  rig.drain();
  EXPECT_EQ(rig.answers[1], stopping.stop_tokens);
}

TEST(Scheduler, PreemptsTheYoungerJobAndRecomputesItsAnswer) {
  Rig rig(kSmall);
  rig.scheduler.add(job(1, 4, 28));
  rig.scheduler.add(job(2, 4, 28));
  while (rig.finishes.empty()) ASSERT_TRUE(rig.advance());
  EXPECT_TRUE(rig.finishes.contains(1));
  rig.drain();
  EXPECT_EQ(rig.scheduler.stats().preemptions, 1);
  EXPECT_EQ(rig.answers[2], expected_answer(job(2, 4, 28)));
}

TEST(Scheduler, ShortJobsDoNotStarveOneThatNeedsTheWholePool) {
  Rig rig(kSmall);
  rig.scheduler.add(job(1, 2, 6));
  rig.scheduler.add(job(2, 31, 5));
  for (JobId id = 3; id < 20; ++id) {
    rig.scheduler.add(job(id, 2, 6));
    rig.advance();
  }
  EXPECT_EQ(rig.answers[2].size(), 1);
  rig.drain();
  EXPECT_EQ(rig.finishes.size(), 19);
}

TEST(Scheduler, RefusesWhatCouldNeverRun) {
  Scheduler scheduler(kSmall);
  EXPECT_THROW(scheduler.add(job(1, 0, 1)), std::invalid_argument);
  EXPECT_THROW(scheduler.add(job(2, 32, 1)), std::invalid_argument);
  EXPECT_THROW(scheduler.add(job(3, 1, 0)), std::invalid_argument);
  EXPECT_FALSE(scheduler.schedule());

  SchedulerOptions small_pool = kSmall;
  small_pool.kv_blocks = 7;
  EXPECT_THROW(Scheduler{small_pool}, std::invalid_argument);
}

TEST(Scheduler, RefusesTheResultOfAnotherStep) {
  Scheduler scheduler(kSmall);
  scheduler.add(job(1, 4, 4));
  const StepId id = scheduler.schedule().value().id;
  EXPECT_THROW(scheduler.complete({.id = id + 1, .tokens = {{}}}), std::runtime_error);
  EXPECT_THROW(scheduler.complete({.id = id}), std::runtime_error);
}

// Returns the number of preemptions.
std::int64_t run_random_traffic(unsigned seed) {
  std::mt19937 random(seed);
  const auto between = [&](int low, int high) {
    return std::uniform_int_distribution(low, high)(random);
  };
  SchedulerOptions options{.max_num_seqs = between(1, 8),
                           .max_num_batched_tokens = between(1, 24),
                           .kv_blocks = between(2, 24),
                           .kv_block_tokens = between(1, 5)};
  const int capacity = options.kv_blocks * options.kv_block_tokens;
  options.max_model_len = between(std::max(2, capacity / 2), capacity);

  Rig rig(options);
  std::vector<Job> jobs;
  std::map<JobId, std::size_t> tokens_when_cancelled;
  for (int event = 0; event < 600; ++event) {
    const int dice = between(0, 99);
    if (dice < 8) {
      const int prompt_tokens = between(1, between(1, options.max_model_len - 1));
      jobs.push_back(job(jobs.size(), prompt_tokens, between(1, capacity)));
      if (dice < 4) jobs.back().stop_tokens = fake_answer({}, random(), 3);
      rig.scheduler.add(jobs.back());
    } else if (dice < 11 && !jobs.empty()) {
      const JobId id = between(0, jobs.size() - 1);
      rig.scheduler.cancel(id);
      tokens_when_cancelled.emplace(id, rig.answers[id].size());
    } else if (dice < 60) {
      rig.launch();
    } else {
      rig.land();
    }
  }
  rig.drain();

  for (const Job& each : jobs) {
    std::vector<TokenId> expected = expected_answer(each, options.max_model_len);
    if (tokens_when_cancelled.contains(each.id)) {
      expected.resize(tokens_when_cancelled[each.id]);
    } else {
      const bool stopped = std::ranges::count(each.stop_tokens, expected.back()) > 0;
      EXPECT_EQ(rig.finishes.at(each.id), stopped ? FinishReason::kStop : FinishReason::kLength);
    }
    EXPECT_EQ(rig.answers[each.id], expected) << "job " << each.id;
  }
  return rig.scheduler.stats().preemptions;
}

TEST(Scheduler, RandomTrafficGetsTheAnswersOfJobsRunAlone) {
  std::int64_t preemptions = 0;
  for (unsigned seed = 0; seed < 500 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    preemptions += run_random_traffic(seed);
  }
  EXPECT_GT(preemptions, 500);
}

}  // namespace
}  // namespace weft::test
