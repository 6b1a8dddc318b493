// A scheduler and a fake model, with the rules that every step must keep.
#pragma once

#include <deque>
#include <map>
#include <set>

#include "weft/engine/scheduler/scheduler.h"
#include "weft/tests/engine/scheduler/fake_model.h"

namespace weft::test {

inline constexpr SchedulerOptions kSmall{.max_model_len = 32,
                                         .max_num_seqs = 4,
                                         .max_num_batched_tokens = 8,
                                         .kv_blocks = 8,
                                         .kv_block_tokens = 4};

// With a prompt and a seed that follow from the id.
Job job(JobId id, int prompt_tokens, int max_tokens);

// What the choice gets from the fake model without a scheduler.
std::vector<TokenId> expected_answer(const Job& job, int choice = 0,
                                     int max_model_len = kSmall.max_model_len);

std::uint64_t equal_digests(std::span<const TokenId> tokens);

class Rig {
 public:
  struct Answer {
    std::vector<TokenId> tokens;
    std::optional<FinishReason> finish;
    int cached_prompt_tokens = 0;
    std::shared_ptr<const std::vector<SampledToken>> prompt_logprobs;
  };

  explicit Rig(const SchedulerOptions& options, TokenDigest digest = digest_of);

  std::optional<Forward> launch();
  bool land();
  // Keeps the pipeline full for one step. False once there is nothing left to do.
  bool advance();
  // Runs everything to its end, after which nothing may be held.
  void drain();
  // Adds the job and drains. Returns its first choice.
  const Answer& run(const Job& job);

  Answer& answer(JobId job, int choice = 0) { return answers_[{job, choice}]; }
  void expect_prompt_logprobs(const Job& job, int choice = 0);

  Scheduler scheduler;
  int computed_tokens = 0;
  int copied_blocks = 0;

 private:
  struct Launched {
    StepResult result;
    std::set<int> slots{};
    std::set<BlockId> touched{};
    std::set<BlockId> begun{};  // Written from their start, and so by a new owner.
  };

  void expect_within_limits(const Forward& step) const;
  void note_blocks(const Forward& step, Launched& launched) const;

  SchedulerOptions options_;
  FakeModel model_;
  std::deque<Launched> in_flight_;
  std::map<std::pair<JobId, int>, Answer> answers_;
};

}  // namespace weft::test
