// The part of Scheduler that starts waiting sequences.
#include <algorithm>
#include <iterator>
#include <utility>

#include "weft/engine/scheduler/scheduler.h"

namespace weft {

void Scheduler::admit_waiting(Batch& batch) {
  while (!waiting_.empty() && batch.token_budget > 0 && slots_.available() > 0) {
    Sequence& sequence = waiting_.front();
    // A preempted sequence can go on only from tokens that are known.
    if (sequence.unconfirmed > 0) return;
    if (!fork_point_ && !running_.empty()) {
      const Sequence& last = running_.back();
      // It is about to set the fork point.
      if (last.job == sequence.job && last.cached_tokens < last.prompt_length) return;
    }
    if (try_to_admit(sequence, batch)) continue;
    // Nothing but the fork point itself may be in the way.
    if (!fork_point_ || !running_.empty() || blocks_return_soon(batch)) return;
    drop_fork_point();
  }
}

bool Scheduler::try_to_admit(Sequence& sequence, Batch& batch) {
  const bool forks = fork_point_ && sequence.output.empty() && sequence.host_blocks.empty();
  if (!forks && !has_room_for(sequence, batch)) return false;

  Start start = forks ? start_from_fork_point(sequence) : start_from_prefix_cache(sequence);
  const auto costs_nothing = [&](BlockId block) { return blocks_.is_used(block); };
  sequence.shared_blocks = static_cast<int>(start.shared.size());
  sequence.blocks_awaited = blocks_for(sequence.length()) -
                            static_cast<int>(std::ranges::count_if(start.shared, costs_nothing));
  if (!has_room_for(sequence, batch)) return false;

  Admission admission = sequence.admission();
  const std::size_t listed = batch.listed_tokens + admission.listed_tokens();
  if (listed > std::max({kMaxListedTokens, batch.listed_tokens, admission.listed_tokens()})) {
    return false;
  }
  batch.listed_tokens = listed;
  admit(sequence, std::move(start), std::move(admission), batch);
  return true;
}

bool Scheduler::has_room_for(const Sequence& sequence, const Batch& batch) const {
  // Without a spare block for each older sequence, this one would soon be preempted.
  if (sequence.blocks_awaited > blocks_.available() - std::ssize(running_)) return false;
  if (running_.empty()) return true;
  // A shortage that comes anyway keeps nobody out who will have ended by then.
  BlockForecast with = batch.forecast;
  with.add(growth_of(sequence, blocks_for(sequence.length())));
  return sequence.blocks_awaited + with.peak() <=
         std::max(blocks_.available(), batch.forecast.peak());
}

// The last token is always computed, for its logits.
Scheduler::Start Scheduler::start_from_fork_point(const Sequence& sequence) const {
  Start start{.shared = fork_point_->blocks,
              .tokens = sequence.prompt_length - 1,
              .written_in_this_step = fork_point_->last_step == next_step_};
  if (start.tokens % options_.kv_block_tokens != 0) {
    start.copied = start.shared.back();
    start.shared.pop_back();
  }
  return start;
}

Scheduler::Start Scheduler::start_from_prefix_cache(const Sequence& sequence) const {
  const OpenJob& job = *sequence.job;
  const int reusable = job.unscored > 0 ? job.next_to_score() : sequence.length() - 1;
  Start start;
  while (options_.prefix_caching && start.tokens + options_.kv_block_tokens <= reusable) {
    const std::optional<BlockId> hit = blocks_.find(content_of(sequence, start.shared));
    if (!hit) break;
    start.shared.push_back(*hit);
    start.tokens += options_.kv_block_tokens;
    start.written_in_this_step |= blocks_.written_in(*hit) == next_step_;
  }
  return start;
}

void Scheduler::admit(Sequence& sequence, Start start, Admission admission, Batch& batch) {
  Forward& step = batch.forward;
  running_.splice(running_.end(), waiting_, waiting_.begin());
  sequence.state = Sequence::State::kRunning;
  sequence.blocks_awaited = 0;
  sequence.announced_blocks = 0;
  const int shared = sequence.published_blocks = static_cast<int>(start.shared.size());
  for (const BlockId block : start.shared) blocks_.share(block);
  sequence.lease = {slots_.take(), std::move(start.shared), step.id};
  reserve_blocks(sequence);
  forecast(sequence, batch);
  admission.slot = *sequence.lease.slot;
  step.admissions.push_back(std::move(admission));

  const std::vector<BlockId>& blocks = sequence.lease.blocks;
  if (start.copied) {
    step.copies.push_back({*start.copied, blocks[shared]});
    fork_point_->last_step = step.id;
  }
  for (int i = shared; i < std::ssize(sequence.host_blocks); ++i) {
    step.swap_ins.push_back({sequence.host_blocks[i], blocks[i]});
  }
  const bool filled_by_copies = start.copied || shared < std::ssize(sequence.host_blocks);
  free_host_blocks(sequence);
  sequence.cached_tokens = std::max(sequence.cached_tokens, start.tokens);

  OpenJob& job = *sequence.job;
  if (!job.cached_prompt_tokens) {
    job.cached_prompt_tokens = std::min(start.tokens, sequence.prompt_length);
    if (options_.prefix_caching && !job.scores) {
      counted_.prefix_query_tokens += sequence.prompt_length;
      counted_.prefix_hit_tokens += *job.cached_prompt_tokens;
    }
  }
  sequence.cached_prompt_tokens = *job.cached_prompt_tokens;
  if (!is_next_in_queue(&job)) drop_fork_point();

  if (filled_by_copies || start.written_in_this_step) {
    // It runs from the next step on, where it must not crowd out those admitted after it.
    batch.token_budget -= std::min(sequence.length() - sequence.cached_tokens, batch.token_budget);
  } else {
    add_span(sequence, batch);
  }
}

// max_tokens is only a bound, and often a vast one, so recent answers are the better guess.
BlockForecast::Growth Scheduler::growth_of(const Sequence& sequence, int blocks) const {
  const int length = std::clamp(sequence.prompt_length + static_cast<int>(typical_answer_),
                                sequence.min_length, sequence.max_length);
  // The last token is never cached.
  return {.blocks = blocks_for(length - 1) - blocks, .freed = blocks - sequence.shared_blocks};
}

void Scheduler::forecast(const Sequence& sequence, Batch& batch) const {
  if (waiting_.empty()) return;
  batch.forecast.add(growth_of(sequence, std::ssize(sequence.lease.blocks)));
}

}  // namespace weft
