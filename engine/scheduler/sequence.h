// What the scheduler keeps of an open job and of each of its choices.
#pragma once

#include <list>
#include <memory>
#include <memory_resource>
#include <optional>
#include <vector>

#include "weft/engine/scheduler/job.h"

namespace weft {

// What is held on the device, and released once its last step has returned.
struct Lease {
  std::optional<int> slot{};
  std::vector<BlockId> blocks{};
  StepId last_step = 0;
};

struct OpenJob;

// One choice.
struct Sequence {
  enum class State : std::uint8_t { kWaiting, kRunning, kEnded };

  OpenJob* job = nullptr;  // Until it ends.
  int choice = 0;
  State state = State::kWaiting;
  int prompt_length = 0;
  int max_length = 0;
  int min_length = 0;             // No token stops it sooner.
  std::vector<TokenId> output{};  // What is confirmed of it.
  int unconfirmed = 0;            // Tokens that steps in flight will add.
  // Those in the lease's blocks or the host's, once the steps in flight have run.
  int cached_tokens = 0;

  // Copied from the job, so that most tokens do not have to fetch it.
  bool has_grammar = false;
  JobId job_id = 0;
  std::uint64_t stop_filter = 0;  // Bit t % 64 is set for each stop token t.
  int cached_prompt_tokens = 0;

  // While it runs.
  Lease lease{};
  int shared_blocks = 0;     // How many of the lease's it found computed.
  int announced_blocks = 0;  // How many of the lease's the ranks have been told of.
  int published_blocks = 0;  // And how many are in the prefix cache.

  // While it waits.
  std::vector<BlockId> host_blocks{};
  int blocks_awaited = 0;  // As last counted, which spares every step a walk of the prefix cache.

  static std::uint64_t filter_of(const std::vector<TokenId>& stop_tokens);

  int confirmed_length() const { return prompt_length + static_cast<int>(output.size()); }
  int length() const { return confirmed_length() + unconfirmed; }
  bool fully_scheduled() const { return length() == max_length; }

  // Confirmed ones, of the prompt and the output.
  std::vector<TokenId> tokens(int begin, int end) const;
  // Without a slot.
  Admission admission() const;
  // Confirms the oldest unconfirmed token.
  JobOutput confirm(SampledToken token);
};

using Sequences = std::pmr::list<Sequence>;

struct OpenJob {
  Job asked;                                                  // With sorted stop tokens.
  std::vector<std::optional<Sequences::iterator>> choices{};  // Those still open.
  int open_choices = 0;
  std::optional<int> cached_prompt_tokens{};  // From its first admission on.
  int unscored = 0;  // Prompt tokens, the last ones, whose scores no step has been asked for.
  std::shared_ptr<std::vector<SampledToken>> scores{};
  std::vector<std::unique_ptr<Matcher>> matchers{};  // By choice, from its first mask on.

  // The first position whose logits are still needed for a score.
  int next_to_score() const { return static_cast<int>(asked.prompt.size()) - 1 - unscored; }
};

}  // namespace weft
