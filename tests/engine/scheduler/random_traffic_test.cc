// Arrivals, forks, cancels, withdrawals and preemptions at random, in pools that are far too small.
#include <random>

#include "weft/tests/engine/scheduler/rig.h"

namespace weft::test {
namespace {

class Traffic {
 public:
  explicit Traffic(unsigned seed)
      : random_(seed),
        options_(random_options()),
        rig_(options_, one_in(4) ? equal_digests : digest_of) {}

  const Rig& run() {
    for (int event = 0; event < 500; ++event) {
      const int dice = between(0, 99);
      if (dice < 6) {
        jobs_.push_back(random_job());
        rig_.scheduler.add(jobs_.back());
      } else if (dice < 9 && !jobs_.empty()) {
        cancel(jobs_[between(between(0, jobs_.size() - 1), jobs_.size() - 1)]);
      } else if (dice < 11 && !jobs_.empty()) {
        withdraw_and_add(jobs_[between(between(0, jobs_.size() - 1), jobs_.size() - 1)]);
      } else if (dice < 58) {
        rig_.launch();
      } else {
        rig_.land();
      }
    }
    rig_.drain();
    for (const Job& each : jobs_) {
      for (int choice = 0; choice < each.choices; ++choice) expect_answer(each, choice);
    }
    // No block was lost: the whole pool can still be had.
    rig_.run(job(jobs_.size(), options_.max_model_len, 0));
    return rig_;
  }

 private:
  int between(int low, int high) { return std::uniform_int_distribution(low, high)(random_); }
  bool one_in(int count) { return between(1, count) == 1; }

  SchedulerOptions random_options() {
    SchedulerOptions options{.max_num_seqs = between(1, 8),
                             .max_num_batched_tokens = between(1, 24),
                             .kv_blocks = between(2, 24),
                             .kv_block_tokens = between(1, 5),
                             .swap_blocks = one_in(3) ? 0 : between(1, 30),
                             .prefix_caching = !one_in(4)};
    const int capacity = options.kv_blocks * options.kv_block_tokens;
    options.max_model_len = one_in(2) ? capacity : between(std::max(2, capacity / 2), capacity);
    return options;
  }

  std::vector<TokenId> whole_text(const Job& job, int choice) const {
    std::vector<TokenId> text = job.prompt;
    for (const TokenId token : expected_answer(job, choice, options_.max_model_len)) {
      text.push_back(token);
    }
    return text;
  }

  // Half of the prompts begin as an earlier prompt and its answer do.
  Job random_job() {
    const int longest = options_.max_model_len;
    const int prompt_tokens = between(1, between(1, longest - 1));
    Job made = job(jobs_.size(), prompt_tokens, between(0, longest));
    if (!jobs_.empty() && one_in(2)) {
      const auto earlier = whole_text(jobs_[between(0, jobs_.size() - 1)], 0);
      const int common = std::min(prompt_tokens, between(1, earlier.size()));
      std::copy_n(earlier.begin(), common, made.prompt.begin());
    }
    if (one_in(2)) made.stop_tokens = fake_answer({}, random_(), 4);
    if (one_in(3)) made.min_tokens = between(1, longest);
    if (one_in(3)) made.choices = between(2, 6);
    if (one_in(4)) made.cache_salt = "salt";
    if (one_in(4)) made.prompt_logprobs = between(0, 2);
    if (one_in(3)) made.sampling.repetition_penalty = 2;
    return made;
  }

  void cancel(const Job& job) {
    const int only = one_in(2) ? -1 : between(0, job.choices - 1);
    only < 0 ? rig_.scheduler.cancel(job.id) : rig_.scheduler.cancel(job.id, only);
    for (int choice = 0; choice < job.choices; ++choice) {
      if (only >= 0 && choice != only) continue;
      tokens_when_cancelled_.emplace(std::pair(job.id, choice),
                                     rig_.answer(job.id, choice).tokens.size());
    }
  }

  void withdraw_and_add(const Job& job) {
    bool is_open = false;
    for (int choice = 0; choice < job.choices; ++choice) {
      is_open |=
          !rig_.answer(job.id, choice).finish && !tokens_when_cancelled_.contains({job.id, choice});
    }
    if (!is_open) return;
    Job withdrawn = rig_.scheduler.withdraw(job.id);
    while (rig_.land()) {
    }
    rig_.scheduler.add(std::move(withdrawn));
    resumed_.insert(job.id);
  }

  void expect_answer(const Job& job, int choice) {
    SCOPED_TRACE(testing::Message() << "job " << job.id << ", choice " << choice);
    const Rig::Answer& answer = rig_.answer(job.id, choice);
    std::vector<TokenId> expected = expected_answer(job, choice, options_.max_model_len);
    if (const auto cut = tokens_when_cancelled_.find({job.id, choice});
        cut != tokens_when_cancelled_.end()) {
      expected.resize(cut->second);
    } else {
      const bool stopped =
          !expected.empty() && std::ranges::count(job.stop_tokens, expected.back()) > 0;
      EXPECT_EQ(answer.finish, stopped ? FinishReason::kStop : FinishReason::kLength);
    }
    EXPECT_EQ(answer.tokens, expected);
    if (answer.finish || !answer.tokens.empty()) rig_.expect_prompt_logprobs(job, choice);
    if (answer.cached_prompt_tokens > 0 && !resumed_.contains(job.id)) {
      EXPECT_LE(answer.cached_prompt_tokens, longest_prefix_seen_before(job));
    }
  }

  std::ptrdiff_t longest_prefix_seen_before(const Job& job) const {
    std::ptrdiff_t longest = 0;
    for (const Job& earlier : std::span(jobs_).first(job.id)) {
      for (int i = 0; i < earlier.choices && earlier.cache_salt == job.cache_salt; ++i) {
        const std::vector<TokenId> text = whole_text(earlier, i);
        longest = std::max(longest, std::ranges::mismatch(text, job.prompt).in1 - text.begin());
      }
    }
    return longest;
  }

  std::mt19937 random_;
  SchedulerOptions options_;
  Rig rig_;
  std::vector<Job> jobs_;
  std::set<JobId> resumed_;
  std::map<std::pair<JobId, int>, std::size_t> tokens_when_cancelled_;
};

TEST(RandomTraffic, GetsTheAnswersOfJobsRunAloneAndLeavesNothingHeld) {
  SchedulerStats total;
  int copied_blocks = 0;
  for (unsigned seed = 0; seed < 800 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Traffic traffic(seed);
    const Rig& rig = traffic.run();
    const SchedulerStats stats = rig.scheduler.stats();
    total.preemptions += stats.preemptions;
    total.swaps += stats.swaps;
    total.prefix_hit_tokens += stats.prefix_hit_tokens;
    copied_blocks += rig.copied_blocks;
  }
  EXPECT_GT(total.swaps, 1000);
  EXPECT_GT(total.preemptions - total.swaps, 1000);
  EXPECT_GT(total.prefix_hit_tokens, 1000);
  EXPECT_GT(copied_blocks, 1000);
}

}  // namespace
}  // namespace weft::test
