// What the scheduler is asked for, and what it gives back.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "weft/engine/scheduler/grammar.h"
#include "weft/engine/step/step.h"

namespace weft {

using JobId = std::uint64_t;

// One prompt, to be continued in one or more ways.
struct Job {
  JobId id = 0;  // Not that of an open job, nor of one that a step in flight has run.
  std::vector<TokenId> prompt{};
  // Choice 0 uses the seed itself, and each other choice one derived from it.
  SamplingParams sampling{};
  // For each choice. The model's length may end it sooner. 0 only reads the prompt, which may then
  // be as long as the model allows.
  int max_tokens = 0;
  std::vector<TokenId> stop_tokens{};
  int min_tokens = 0;  // No stop token is sampled until a choice has so many tokens.
  int choices = 1;
  std::string cache_salt{};  // Only jobs with equal salts share cached prefixes and masks.
  // Asks for the log-probability of each prompt token, with so many alternatives.
  std::optional<int> prompt_logprobs{};
  // Of a job that goes on where it was withdrawn: by choice, the tokens that were put out already.
  // A choice that has ended has no value.
  std::vector<std::optional<std::vector<TokenId>>> outputs{};
  // Then it, and not the device, holds stop tokens back for min_tokens.
  std::shared_ptr<const Grammar> grammar{};

  bool is_open(int choice) const { return outputs.empty() || outputs[choice]; }
  int open_choices() const {
    return outputs.empty() ? choices
                           : choices - std::count(outputs.begin(), outputs.end(), std::nullopt);
  }
  // The shortest --max-model-len under which each choice gets a further token.
  int least_model_len() const {
    std::size_t longest = 0;
    for (const auto& output : outputs) longest = std::max(longest, output ? output->size() : 0);
    return static_cast<int>(prompt.size() + longest) + std::min(max_tokens, 1);
  }
};

enum class FinishReason : std::uint8_t { kStop, kLength };

// Each choice gets outputs, in order, until one has a finish or it is cancelled.
struct JobOutput {
  JobId job = 0;
  int choice = 0;
  std::optional<SampledToken> token{};   // Empty only in the one output for max_tokens 0.
  std::optional<FinishReason> finish{};  // Set on the choice's last output.
  int cached_prompt_tokens = 0;          // Those that the prefix cache supplied.
  // If asked for, on each choice's first output. Entry i is for prompt token i + 1, since nothing
  // predicts the first.
  std::shared_ptr<const std::vector<SampledToken>> prompt_logprobs{};
};

struct SchedulerOptions {
  int max_model_len = 0;  // The pool must hold that many tokens.
  int max_num_seqs = 0;
  int max_num_batched_tokens = 0;
  int kv_blocks = 0;
  int kv_block_tokens = 0;
  int swap_blocks = 0;  // On the host, for preempted sequences. Without room they are recomputed.
  bool prefix_caching = true;
};

struct SchedulerStats {
  // Each open choice is either waiting or running.
  int waiting = 0;
  int running = 0;
  int swapped = 0;  // Those of the waiting whose blocks are on the host.

  int kv_blocks_in_use = 0;
  int kv_blocks_cached = 0;  // Not in use, but kept for their prefix until they are needed.
  int swap_blocks_in_use = 0;

  // Since the start.
  std::int64_t prefix_query_tokens = 0;  // Of the prompts that were looked up in the prefix cache.
  std::int64_t prefix_hit_tokens = 0;
  std::int64_t preemptions = 0;
  std::int64_t swaps = 0;  // The preemptions that kept their blocks; the others are recomputed.
};

}  // namespace weft
