#include <gmock/gmock.h>

#include <functional>

#include "weft/tests/engine/scheduler/rig.h"

namespace weft::test {
namespace {

using ::testing::ElementsAre;

constexpr SchedulerOptions kRoomy{.max_model_len = 32,
                                  .max_num_seqs = 4,
                                  .max_num_batched_tokens = 64,
                                  .kv_blocks = 64,
                                  .kv_block_tokens = 4};

Job asking(JobId id, std::vector<TokenId> prompt, std::string salt = "") {
  return {.id = id, .prompt = std::move(prompt), .max_tokens = 1, .cache_salt = std::move(salt)};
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
  EXPECT_EQ(rig.answer(2).tokens, expected_answer(job(2, 15, 1)));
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
  EXPECT_EQ(rig.answer(1).finish, FinishReason::kLength);
}

TEST(Scheduler, DiscardsTheTokenPastAStopAndFreesBlocksOnlyAfterItsStep) {
  Rig rig(kSmall);
  Job stopping = job(1, 4, 10);
  stopping.stop_tokens = {expected_answer(stopping).front()};
  rig.scheduler.add(stopping);
  rig.advance();
  EXPECT_EQ(rig.answer(1).finish, FinishReason::kStop);
  EXPECT_EQ(rig.scheduler.stats().kv_blocks_in_use, 2);
  rig.drain();
  EXPECT_EQ(rig.answer(1).tokens, stopping.stop_tokens);
}

TEST(Scheduler, ShortJobsDoNotStarveOneThatNeedsTheWholePool) {
  Rig rig(kSmall);
  rig.scheduler.add(job(1, 2, 6));
  rig.scheduler.add(job(2, 31, 5));
  for (JobId id = 3; id < 20; ++id) {
    rig.scheduler.add(job(id, 2, 6));
    rig.advance();
  }
  EXPECT_EQ(rig.answer(2).tokens.size(), 1);
  rig.drain();
  for (JobId id = 1; id < 20; ++id) EXPECT_TRUE(rig.answer(id).finish);
}

TEST(Scheduler, RefusesWhatCouldNeverRun) {
  Scheduler scheduler(kSmall);
  EXPECT_THROW(scheduler.add(job(1, 0, 1)), std::invalid_argument);
  EXPECT_THROW(scheduler.add(job(2, 32, 1)), std::invalid_argument);
  EXPECT_THROW(scheduler.add(job(3, 33, 0)), std::invalid_argument);
  EXPECT_THROW(scheduler.add(job(4, 1, -1)), std::invalid_argument);
  EXPECT_THROW(scheduler.add({.id = 5, .prompt = {1}, .choices = 0}), std::invalid_argument);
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

TEST(Scheduler, PromptsWithinAPageOfThePoolRunAndSoDoesTheNext) {
  for (int tokens = 28; tokens < 32; ++tokens) {
    Rig rig(kSmall);
    Job big = job(1, tokens, 100);
    big.choices = 3;
    rig.scheduler.add(big);
    rig.run(job(2, 2, 3));
    for (int i = 0; i < 3; ++i) EXPECT_EQ(rig.answer(1, i).tokens, expected_answer(big, i));
  }
}

TEST(Scheduler, DroppedJobsHoldNothingWhereverTheyWere) {
  Rig rig(kSmall);
  for (JobId id = 0; id < 500; ++id) rig.scheduler.add(job(id, id == 0 ? 2 : 20, 20));
  rig.advance();
  const int computed = rig.computed_tokens;
  for (JobId id = 0; id < 500; ++id) rig.scheduler.cancel(id);
  rig.drain();
  EXPECT_EQ(rig.computed_tokens, computed);
  rig.run(job(500, 5, 5));
}

TEST(Scheduler, MinTokensHoldsOffAStopUntilItIsReached) {
  Rig rig(kSmall);
  Job stopping = job(1, 4, 10);
  for (TokenId token = 1; token < kFakeVocab; ++token) stopping.stop_tokens.push_back(token);
  stopping.min_tokens = 3;
  EXPECT_THAT(rig.run(stopping).tokens, ElementsAre(0, 0, 0, testing::Gt(0)));
}

TEST(Scheduler, SpreadsAdmissionsWithLongListsOverSteps) {
  Rig rig(kRoomy);
  for (JobId id = 0; const std::size_t stops : {kMaxListedTokens / 2, kMaxListedTokens / 2,
                                                kMaxListedTokens + 1, std::size_t{0}}) {
    Job listing = job(id++, 2, 2);
    listing.stop_tokens.assign(stops, kFakeVocab);
    listing.min_tokens = 1;
    rig.scheduler.add(listing);
  }
  EXPECT_EQ(rig.launch().value().admissions.size(), 2);
  EXPECT_EQ(rig.launch().value().admissions.size(), 2);
  rig.drain();
}

// The scheduler cannot know that its stop token never comes.
Job of_unknown_length(Job job) {
  job.stop_tokens = {kFakeVocab};
  return job;
}

// The most that ran at once.
int run_crowd(Rig& rig, int count, const std::function<Job(JobId)>& make, JobId first = 0) {
  for (JobId id = first; id < first + count; ++id) rig.scheduler.add(make(id));
  int most = 0;
  while (rig.advance()) most = std::max(most, rig.scheduler.stats().running);
  rig.drain();
  return most;
}

constexpr SchedulerOptions kManySlots{.max_model_len = 64,
                                      .max_num_seqs = 64,
                                      .max_num_batched_tokens = 1024,
                                      .kv_blocks = 64,
                                      .kv_block_tokens = 4};

TEST(Admission, LeavesRoomForAnswersOfKnownLength) {
  const auto unstoppable = [](JobId id) { return job(id, 4, 29); };
  const auto held_open = [&](JobId id) {
    Job made = of_unknown_length(unstoppable(id));
    made.min_tokens = made.max_tokens;
    return made;
  };
  for (const auto& make : std::vector<std::function<Job(JobId)>>{unstoppable, held_open}) {
    Rig rig(kManySlots);
    // Each ends with 8 blocks.
    EXPECT_EQ(run_crowd(rig, 24, make), 8);
    EXPECT_EQ(rig.scheduler.stats().preemptions, 0);
  }
}

TEST(Admission, CountsOnTheBlocksOfThoseThatEndSooner) {
  Rig rig(kManySlots);
  // The first has 15 blocks and ends soon. The other 8 need all 64 in the end.
  EXPECT_EQ(run_crowd(rig, 9, [](JobId id) { return id == 0 ? job(id, 56, 4) : job(id, 4, 29); }),
            9);
  EXPECT_EQ(rig.scheduler.stats().preemptions, 0);
}

TEST(Admission, AShortRequestPassesWhileAShortageIsStillFarOff) {
  Rig rig({.max_model_len = 2000,
           .max_num_seqs = 8,
           .max_num_batched_tokens = 64,
           .kv_blocks = 520,
           .kv_block_tokens = 4});
  // The forecast sees each take 128 more blocks, however many it has already.
  for (JobId id = 0; id < 4; ++id) rig.scheduler.add(job(id, 4, 700));
  for (int step = 0; step < 40; ++step) rig.advance();
  ASSERT_EQ(rig.scheduler.stats().running, 4);
  rig.scheduler.add(job(4, 4, 6));
  for (int step = 0; step < 12; ++step) rig.advance();
  EXPECT_TRUE(rig.answer(4).finish);
  rig.drain();
}

TEST(Admission, LearnsHowLongAnswersAreAndIgnoresAVastMaxTokens) {
  Rig rig(kManySlots);
  const auto long_one = [](JobId id) { return of_unknown_length(job(id, 4, 29)); };
  run_crowd(rig, 100, long_one);
  const std::int64_t unprepared = rig.scheduler.stats().preemptions;
  run_crowd(rig, 200, long_one, 100);
  const std::int64_t learned = rig.scheduler.stats().preemptions;
  run_crowd(rig, 100, long_one, 300);
  EXPECT_GT(unprepared, 30);
  EXPECT_LT(rig.scheduler.stats().preemptions - learned, 3);

  const auto short_one = [](JobId id) {
    Job made = job(id, 4, 60);
    made.stop_tokens = {expected_answer(made)[2]};
    return made;
  };
  EXPECT_GT(run_crowd(rig, 300, short_one, 400), 16);
}

// Two jobs that each need the whole pool in the end. Returns the tokens computed twice.
int run_two_long_jobs(Rig& rig) {
  rig.scheduler.add(of_unknown_length(job(1, 4, 28)));
  rig.scheduler.add(of_unknown_length(job(2, 4, 28)));
  while (!rig.answer(1).finish && rig.advance()) EXPECT_FALSE(rig.answer(2).finish);
  rig.drain();
  EXPECT_EQ(rig.scheduler.stats().preemptions, 1);
  EXPECT_EQ(rig.answer(2).tokens, expected_answer(job(2, 4, 28)));
  return rig.computed_tokens - 2 * 31;
}

TEST(Preemption, SwapsTheYoungerJobOutAndComputesNothingTwice) {
  SchedulerOptions options = kSmall;
  options.swap_blocks = 4;
  Rig rig(options);
  EXPECT_EQ(run_two_long_jobs(rig), 0);
  EXPECT_EQ(rig.scheduler.stats().swaps, 1);
}

TEST(Preemption, RecomputesWhatTheHostHasNoRoomFor) {
  for (const int swap_blocks : {0, 3}) {
    SchedulerOptions options = kSmall;
    options.swap_blocks = swap_blocks;
    Rig rig(options);
    EXPECT_EQ(run_two_long_jobs(rig), 16);
    EXPECT_EQ(rig.scheduler.stats().swaps, 0);
  }
}

TEST(PrefixCache, SuppliesWholeBlocksButNeverTheLastToken) {
  Rig rig(kRoomy);
  EXPECT_EQ(rig.run(asking(1, {1, 2, 3, 4, 5, 6, 7, 8, 9})).cached_prompt_tokens, 0);
  EXPECT_EQ(rig.run(asking(2, {1, 2, 3, 4, 5, 6, 7, 8, 0})).cached_prompt_tokens, 8);
  EXPECT_EQ(rig.run(asking(3, {1, 2, 3, 4, 5, 6, 7, 8})).cached_prompt_tokens, 4);
  EXPECT_EQ(rig.computed_tokens, 9 + 1 + 4);
  EXPECT_EQ(rig.scheduler.stats().prefix_query_tokens, 9 + 9 + 8);
  EXPECT_EQ(rig.scheduler.stats().prefix_hit_tokens, 8 + 4);
}

TEST(PrefixCache, KeepsNothingWhenItIsOff) {
  SchedulerOptions options = kRoomy;
  options.prefix_caching = false;
  Rig rig(options);
  rig.run(asking(1, {1, 2, 3, 4, 5}));
  EXPECT_EQ(rig.run(asking(2, {1, 2, 3, 4, 5})).cached_prompt_tokens, 0);
  EXPECT_EQ(rig.scheduler.stats().kv_blocks_cached, 0);
}

TEST(PrefixCache, TheNextTurnOfAChatHitsTheAnswerToo) {
  Rig rig(kRoomy);
  const Job first = job(1, 5, 12);
  Job second = asking(2, first.prompt);
  for (const TokenId token : rig.run(first).tokens) second.prompt.push_back(token);
  second.prompt.push_back(3);
  EXPECT_EQ(rig.run(second).cached_prompt_tokens, 16);
}

TEST(PrefixCache, EqualDigestsMakeNoHitForOtherTokensPrefixesOrSalts) {
  Rig rig(kRoomy, equal_digests);
  rig.run(asking(1, {1, 2, 3, 4, 5, 6, 7, 8, 9}, "a"));
  EXPECT_EQ(rig.run(asking(2, {1, 2, 3, 0, 0}, "a")).cached_prompt_tokens, 0);
  EXPECT_EQ(rig.run(asking(3, {1, 2, 3, 0, 5, 6, 7, 8, 9}, "a")).cached_prompt_tokens, 4);
  EXPECT_EQ(rig.run(asking(4, {5, 6, 7, 8, 9}, "a")).cached_prompt_tokens, 0);
  EXPECT_EQ(rig.run(asking(5, {1, 2, 3, 4, 5, 6, 7, 8, 9}, "b")).cached_prompt_tokens, 0);
  EXPECT_EQ(rig.run(asking(6, {1, 2, 3, 4, 5, 6, 7, 8, 9})).cached_prompt_tokens, 0);
  EXPECT_EQ(rig.run(asking(7, {1, 2, 3, 4, 5, 6, 7, 8, 9}, "a")).cached_prompt_tokens, 8);
}

TEST(PrefixCache, EvictsTheEndOfTheLeastRecentlyUsedPrefixFirst) {
  Rig rig(kSmall);
  const std::vector<TokenId> old = job(1, 13, 1).prompt;
  const std::vector<TokenId> reused = job(2, 13, 1).prompt;
  rig.run(asking(1, reused));
  rig.run(asking(2, old));
  rig.run(asking(3, reused));
  EXPECT_EQ(rig.scheduler.stats().kv_blocks_cached, 6);
  rig.run(job(4, 9, 1));  // Takes the two empty blocks and one more.
  EXPECT_EQ(rig.run(asking(5, reused)).cached_prompt_tokens, 12);
  EXPECT_EQ(rig.run(asking(6, old)).cached_prompt_tokens, 8);
}

TEST(PrefixCache, PromptsThatArriveTogetherComputeTheirPrefixOnce) {
  Rig rig(kRoomy);
  for (JobId id = 0; id < 3; ++id) rig.scheduler.add(asking(id, job(9, 18, 1).prompt));
  rig.scheduler.add(job(3, 5, 1));
  EXPECT_THAT(span_sizes(rig.launch()), ElementsAre(18, 5));
  EXPECT_THAT(span_sizes(rig.launch()), ElementsAre(2, 2));
  rig.drain();
}

TEST(Forks, ShareThePromptAndCopyOnlyItsLastBlock) {
  Rig rig(kRoomy);
  Job forked = job(1, 18, 2);
  forked.choices = 4;
  rig.scheduler.add(forked);
  rig.launch();
  EXPECT_EQ(rig.scheduler.stats().kv_blocks_in_use, 4 + 4);
  rig.drain();
  EXPECT_EQ(rig.copied_blocks, 3);
  for (int i = 0; i < 4; ++i) EXPECT_EQ(rig.answer(1, i).tokens, expected_answer(forked, i));
  EXPECT_NE(rig.answer(1, 0).tokens, rig.answer(1, 1).tokens);
}

TEST(Forks, MayOutnumberTheSlotsAndStillComputeThePromptOnce) {
  for (const int prompt_tokens : {1, 16, 17, 18}) {
    SchedulerOptions options = kRoomy;
    options.max_num_batched_tokens = 8;
    options.prefix_caching = false;
    Rig rig(options);
    Job forked = job(1, prompt_tokens, 3);
    forked.choices = 11;
    rig.run(forked);
    // Each choice has the prompt's last token for its logits, and two of its own.
    EXPECT_EQ(rig.computed_tokens, prompt_tokens - 1 + 11 * 3);
    EXPECT_EQ(rig.answer(1, 10).tokens, expected_answer(forked, 10));
  }
}

TEST(Forks, CancellingOneLeavesTheOthers) {
  Rig rig(kSmall);
  Job forked = job(1, 20, 4);
  forked.choices = 3;
  forked.prompt_logprobs = 1;
  rig.scheduler.add(forked);
  rig.launch();
  rig.scheduler.cancel(1, 0);
  rig.drain();
  EXPECT_TRUE(rig.answer(1, 0).tokens.empty());
  for (const int choice : {1, 2}) {
    EXPECT_EQ(rig.answer(1, choice).tokens, expected_answer(forked, choice));
    rig.expect_prompt_logprobs(forked, choice);
  }
}

TEST(PromptLogprobs, CoverACutPromptThatTheCacheHolds) {
  Rig rig(kSmall);
  Job scored = asking(2, job(1, 21, 1).prompt);
  scored.prompt_logprobs = 2;
  rig.run(job(1, 21, 1));
  EXPECT_EQ(rig.run(scored).cached_prompt_tokens, 0);
  rig.expect_prompt_logprobs(scored);
}

TEST(PromptLogprobs, NeedNoAnswerAndSoNoRoomForOne) {
  Rig rig(kSmall);
  Job scored = job(1, kSmall.max_model_len, 0);
  scored.prompt_logprobs = 0;
  EXPECT_EQ(rig.run(scored).finish, FinishReason::kLength);
  rig.expect_prompt_logprobs(scored);
}

}  // namespace
}  // namespace weft::test
