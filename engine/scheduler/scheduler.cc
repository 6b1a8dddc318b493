#include "weft/engine/scheduler/scheduler.h"

#include <algorithm>
#include <stdexcept>
#include <utility>

namespace weft {

Scheduler::Scheduler(const SchedulerOptions& options)
    : options_(options), slots_(options.max_num_seqs), blocks_(options.kv_blocks) {
  if (std::min({options.max_num_seqs, options.max_num_batched_tokens, options.kv_block_tokens}) <
      1) {
    throw std::invalid_argument("the scheduler's limits must be positive");
  }
  if (blocks_for(options.max_model_len) > options.kv_blocks) {
    throw std::invalid_argument("the KV pool must hold one sequence of the model's length");
  }
}

void Scheduler::add(Job job) {
  const int prompt_tokens = static_cast<int>(job.prompt.size());
  const int new_tokens = std::min(job.max_tokens, options_.max_model_len - prompt_tokens);
  if (prompt_tokens == 0 || new_tokens < 1) {
    throw std::invalid_argument("a job needs a prompt and room for one more token");
  }
  if (sequences_.contains(job.id)) throw std::invalid_argument("the job's id is in use");
  std::ranges::sort(job.stop_tokens);
  Sequence& sequence = sequences_[job.id];
  sequence = {.id = job.id,
              .tokens = std::move(job.prompt),
              .max_length = prompt_tokens + new_tokens,
              .sampling = job.sampling,
              .stop_tokens = std::move(job.stop_tokens)};
  waiting_.push_back(&sequence);
}

void Scheduler::cancel(JobId id) {
  const auto found = sequences_.find(id);
  if (found == sequences_.end()) return;
  Sequence& sequence = found->second;
  if (sequence.lease) {
    end_lease(sequence);
  } else {
    std::erase(waiting_, &sequence);
  }
  sequences_.erase(found);
}

void Scheduler::cancel(JobId id, int choice) {
  if (choice == 0) cancel(id);
}

std::optional<Forward> Scheduler::schedule() {
  if (std::ssize(in_flight_) == kMaxStepsInFlight) return std::nullopt;
  Batch batch{.forward = {.id = next_step_}, .token_budget = options_.max_num_batched_tokens};
  continue_running(batch);
  admit_waiting(batch);
  if (batch.forward.spans.empty()) return std::nullopt;
  in_flight_.push_back({.id = next_step_++, .samplers = std::move(batch.samplers)});
  return std::move(batch.forward);
}

std::vector<JobOutput> Scheduler::complete(StepResult result) {
  if (in_flight_.empty() || result.id != in_flight_.front().id ||
      result.tokens.size() != in_flight_.front().samplers.size()) {
    throw std::runtime_error("a result does not match the oldest step in flight");
  }
  const StepInFlight step = std::move(in_flight_.front());
  in_flight_.pop_front();
  for (const Lease& lease : step.ended_leases) release(lease);

  std::vector<JobOutput> outputs;
  outputs.reserve(step.samplers.size());
  for (std::size_t i = 0; i < step.samplers.size(); ++i) {
    const auto found = sequences_.find(step.samplers[i]);
    if (found == sequences_.end()) continue;  // It ended while this step ran.
    Sequence& sequence = found->second;
    JobOutput output{.job = sequence.id, .token = std::move(result.tokens[i])};
    sequence.tokens.push_back(output.token->chosen.token);
    --sequence.unconfirmed;
    if (std::ranges::binary_search(sequence.stop_tokens, sequence.tokens.back())) {
      output.finish = FinishReason::kStop;
    } else if (std::ssize(sequence.tokens) == sequence.max_length) {
      output.finish = FinishReason::kLength;
    }
    if (output.finish) cancel(output.job);
    outputs.push_back(std::move(output));
  }
  return outputs;
}

SchedulerStats Scheduler::stats() const {
  return {.waiting = static_cast<int>(waiting_.size()),
          .running = static_cast<int>(running_.size()),
          .kv_blocks_in_use = options_.kv_blocks - blocks_.available(),
          .preemptions = preemptions_};
}

// A sequence is admitted only with budget to spare, so only the youngest can still be in its
// prefill, and a long prompt never makes a decoding sequence miss a step.
void Scheduler::continue_running(Batch& batch) {
  // By index, because preemption shortens the list.
  for (std::size_t i = 0; i < running_.size() && batch.token_budget > 0; ++i) {
    Sequence& sequence = *running_[i];
    if (sequence.fully_scheduled()) continue;
    bool fits = reserve_blocks(sequence);
    if (!fits && &sequence != running_.back() && !blocks_return_soon()) {
      preempt_youngest();
      fits = reserve_blocks(sequence);
    }
    if (fits) add_span(sequence, batch);
  }
}

void Scheduler::admit_waiting(Batch& batch) {
  while (!waiting_.empty() && batch.token_budget > 0 && slots_.available() > 0) {
    Sequence& sequence = *waiting_.front();
    // A preempted sequence can be recomputed only from tokens that are known.
    if (sequence.unconfirmed > 0) return;
    // Without a spare block for each older sequence, this prefill would soon be thrown away.
    if (blocks_for(sequence.length()) + std::ssize(running_) > blocks_.available()) return;

    waiting_.pop_front();
    running_.push_back(&sequence);
    sequence.lease = Lease{.slot = slots_.take()};
    reserve_blocks(sequence);
    batch.forward.admissions.push_back({sequence.lease->slot, sequence.sampling});
    add_span(sequence, batch);
  }
}

void Scheduler::add_span(Sequence& sequence, Batch& batch) {
  Lease& lease = *sequence.lease;
  Span span{.slot = lease.slot, .position = lease.cached_tokens};
  if (sequence.unconfirmed == 0) {
    const auto first = sequence.tokens.begin() + span.position;
    const int count = std::min(sequence.length() - span.position, batch.token_budget);
    span.tokens.assign(first, first + count);
  }
  lease.cached_tokens += span.size();
  lease.last_step = batch.forward.id;

  const int blocks = blocks_for(lease.cached_tokens);
  span.new_blocks.assign(lease.blocks.begin() + lease.announced_blocks,
                         lease.blocks.begin() + blocks);
  lease.announced_blocks = blocks;

  span.sample = lease.cached_tokens == sequence.length();
  if (span.sample) {
    ++sequence.unconfirmed;
    batch.samplers.push_back(sequence.id);
  }
  batch.token_budget -= span.size();
  batch.forward.spans.push_back(std::move(span));
}

int Scheduler::blocks_for(int tokens) const {
  return (tokens + options_.kv_block_tokens - 1) / options_.kv_block_tokens;
}

// Covers the whole sequence, so that a prefill never runs out of blocks half-way.
bool Scheduler::reserve_blocks(Sequence& sequence) {
  std::vector<BlockId>& blocks = sequence.lease->blocks;
  const int missing = blocks_for(sequence.length()) - static_cast<int>(blocks.size());
  if (missing > blocks_.available()) return false;
  for (int i = 0; i < missing; ++i) blocks.push_back(blocks_.take());
  return true;
}

bool Scheduler::blocks_return_soon() const {
  const auto ends_a_lease = [](const StepInFlight& step) { return !step.ended_leases.empty(); };
  return std::ranges::any_of(in_flight_, ends_a_lease) ||
         std::ranges::any_of(running_, &Sequence::fully_scheduled);
}

void Scheduler::preempt_youngest() {
  Sequence& victim = *running_.back();
  end_lease(victim);
  waiting_.push_front(&victim);
  ++preemptions_;
}

void Scheduler::end_lease(Sequence& sequence) {
  std::erase(running_, &sequence);
  Lease lease = *std::exchange(sequence.lease, std::nullopt);
  const auto last_use = std::ranges::find(in_flight_, lease.last_step, &StepInFlight::id);
  if (last_use == in_flight_.end()) {
    release(lease);
  } else {
    last_use->ended_leases.push_back(std::move(lease));
  }
}

void Scheduler::release(const Lease& lease) {
  slots_.put_back(lease.slot);
  for (const BlockId block : lease.blocks) blocks_.put_back(block);
}

}  // namespace weft
