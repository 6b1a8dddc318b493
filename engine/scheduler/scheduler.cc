#include "weft/engine/scheduler/scheduler.h"

#include <algorithm>
#include <iterator>
#include <stdexcept>
#include <utility>

namespace weft {
namespace {

using State = Sequence::State;

// The typical answer follows about so many of the last ones.
constexpr int kAnswersRemembered = 64;

SchedulerOptions checked(const SchedulerOptions& options) {
  if (std::min({options.max_num_seqs, options.max_num_batched_tokens, options.kv_block_tokens}) <
      1) {
    throw std::invalid_argument("the scheduler's limits must be positive");
  }
  if (options.swap_blocks < 0) throw std::invalid_argument("the swap space is negative");
  if (options.max_model_len > std::int64_t{options.kv_blocks} * options.kv_block_tokens) {
    throw std::invalid_argument("the KV pool must hold one sequence of the model's length");
  }
  return options;
}

Sequences::iterator place_of(const Sequence& sequence) {
  return *sequence.job->choices[sequence.choice];
}

// In two stages, because a sequence holds the address of its output. GCC drops a call to a function
// that only prefetches, so it must be inlined.
[[gnu::always_inline]] inline void prefetch_after(std::size_t index,
                                                  std::span<Sequence* const> sequences) {
  constexpr std::size_t kLead = 8;
  if (index + 2 * kLead >= sequences.size()) return;
  __builtin_prefetch(&sequences[index + 2 * kLead]->output);
  const Sequence& sooner = *sequences[index + kLead];
  __builtin_prefetch(&sooner.job_id);
  __builtin_prefetch(sooner.output.data() + sooner.output.size());
}

}  // namespace

Scheduler::Scheduler(const SchedulerOptions& options, TokenDigest digest)
    : options_(checked(options)),
      slots_(options.max_num_seqs),
      blocks_(options.kv_blocks, digest),
      host_blocks_(options.swap_blocks) {}

void Scheduler::add(Job job) {
  const auto room = options_.max_model_len - std::ssize(job.prompt);
  if (job.prompt.empty() || job.max_tokens < 0 || job.least_model_len() > options_.max_model_len) {
    throw std::invalid_argument("a job needs a prompt and room for its first token");
  }
  if (job.open_choices() < 1) throw std::invalid_argument("a job needs a choice");
  if (jobs_.contains(job.id)) throw std::invalid_argument("the job's id is in use");
  std::ranges::sort(job.stop_tokens);

  const int prompt_length = static_cast<int>(job.prompt.size());
  // A job that only reads its prompt samples one token too, and drops it.
  const int new_tokens = std::max(std::min(job.max_tokens, static_cast<int>(room)), 1);
  const int sure_tokens =
      job.stop_tokens.empty() ? new_tokens : std::min(job.min_tokens, new_tokens);
  OpenJob& open = jobs_[job.id];
  open.asked = std::move(job);
  if (open.asked.prompt_logprobs) {
    open.unscored = prompt_length - 1;
    open.scores = std::make_shared<std::vector<SampledToken>>();
  }
  const std::uint64_t stop_filter = Sequence::filter_of(open.asked.stop_tokens);
  open.open_choices = open.asked.open_choices();
  open.choices.resize(open.asked.choices);
  if (open.asked.grammar) open.matchers.resize(open.asked.choices);
  for (int choice = 0; choice < open.asked.choices; ++choice) {
    if (!open.asked.is_open(choice)) continue;
    const auto sequence =
        waiting_.insert(waiting_.end(), {.job = &open,
                                         .choice = choice,
                                         .prompt_length = prompt_length,
                                         .max_length = prompt_length + new_tokens,
                                         .min_length = prompt_length + sure_tokens,
                                         .has_grammar = open.asked.grammar != nullptr,
                                         .job_id = open.asked.id,
                                         .stop_filter = stop_filter});
    if (!open.asked.outputs.empty()) sequence->output = std::move(*open.asked.outputs[choice]);
    open.choices[choice] = sequence;
  }
  open.asked.outputs.clear();
}

void Scheduler::cancel(JobId id) {
  for (int choice = 0; jobs_.contains(id); ++choice) cancel(id, choice);
}

void Scheduler::cancel(JobId id, int choice) {
  const auto found = jobs_.find(id);
  if (found == jobs_.end() || choice < 0 || choice >= found->second.asked.choices) return;
  if (const auto open = found->second.choices[choice]) end(**open);
}

Job Scheduler::withdraw(JobId id) {
  const OpenJob& open = jobs_.at(id);
  Job job = open.asked;
  for (const auto& choice : open.choices) {
    job.outputs.push_back(choice ? std::optional((*choice)->output) : std::nullopt);
  }
  // The scores go out with a choice's first token.
  const auto is_new = [](const auto& output) { return output && output->empty(); };
  if (std::ranges::none_of(job.outputs, is_new)) job.prompt_logprobs.reset();
  cancel(id);
  return job;
}

bool Scheduler::is_running(JobId id) const {
  return std::ranges::any_of(jobs_.at(id).choices, [](const auto& choice) {
    return choice && (*choice)->state == State::kRunning;
  });
}

std::optional<Forward> Scheduler::schedule() {
  if (std::ssize(in_flight_) == kMaxStepsInFlight || awaits_masks()) return std::nullopt;
  Batch batch{.forward = {.id = next_step_}, .token_budget = options_.max_num_batched_tokens};
  batch.forward.spans.reserve(running_.size());
  in_flight_.push_back({.id = next_step_, .ended_sequences = Sequences(&sequence_memory_)});
  in_flight_.back().samplers.reserve(running_.size());

  continue_running(batch);
  if (!batch.short_of_blocks) admit_waiting(batch);

  const Forward& step = batch.forward;
  if (step.spans.empty() && step.admissions.empty() && step.swap_outs.empty()) {
    in_flight_.pop_back();
    return std::nullopt;
  }
  ++next_step_;
  return std::move(batch.forward);
}

bool Scheduler::awaits_masks() const {
  return !in_flight_.empty() && !in_flight_.back().unmasked.empty();
}

std::optional<MaskRequests> Scheduler::take_mask_requests() {
  const auto is_known = [](const Sequence* sequence) {
    return sequence->state == State::kEnded || sequence->unconfirmed == 1;
  };
  if (!awaits_masks() || !std::ranges::all_of(in_flight_.back().unmasked, is_known)) {
    return std::nullopt;
  }
  MaskRequests requests{.step = in_flight_.back().id};
  for (const Sequence* sequence : std::exchange(in_flight_.back().unmasked, {})) {
    if (sequence->state == State::kEnded) continue;
    requests.rows.push_back({.job = sequence->job_id,
                             .slot = *sequence->lease.slot,
                             .grammar = sequence->job->asked.grammar.get(),
                             .matcher = &sequence->job->matchers[sequence->choice],
                             .output = sequence->output});
  }
  return requests;
}

std::vector<JobOutput> Scheduler::complete(StepResult result) {
  const auto answers = [&](const StepInFlight& step) {
    std::size_t scores = 0;
    for (const ScoredRun& run : step.scored) scores += run.tokens;
    return result.id == step.id && result.tokens.size() == step.samplers.size() &&
           result.scores.size() == scores && step.unmasked.empty();
  };
  if (in_flight_.empty() || !answers(in_flight_.front())) {
    throw std::runtime_error("a result does not match the oldest step in flight");
  }
  const StepInFlight step = std::move(in_flight_.front());
  in_flight_.pop_front();
  for (const Lease& lease : step.ended_leases) release(lease);
  take_scores(step, std::move(result.scores));

  std::vector<JobOutput> outputs;
  outputs.reserve(step.samplers.size());
  for (std::size_t i = 0; i < step.samplers.size(); ++i) {
    prefetch_after(i, step.samplers);
    Sequence& sequence = *step.samplers[i];
    if (sequence.state == State::kEnded) continue;
    outputs.push_back(sequence.confirm(std::move(result.tokens[i])));
    if (outputs.back().finish) end(sequence);
  }
  return outputs;
}

SchedulerStats Scheduler::stats() const {
  SchedulerStats stats = counted_;
  stats.waiting = static_cast<int>(waiting_.size());
  stats.running = static_cast<int>(running_.size());
  stats.kv_blocks_in_use = blocks_.in_use();
  stats.kv_blocks_cached = blocks_.cached();
  stats.swap_blocks_in_use = options_.swap_blocks - host_blocks_.available();
  return stats;
}

// A sequence is admitted only with budget to spare, so only the youngest can have more than a step
// of prefill left, and a long prompt never makes a decoding sequence miss a step.
void Scheduler::continue_running(Batch& batch) {
  for (Sequence& sequence : running_) {  // Preemption takes only later ones off the list.
    if (batch.token_budget == 0) return;
    forecast(sequence, batch);
    if (sequence.fully_scheduled()) continue;
    bool fits = reserve_blocks(sequence);
    batch.short_of_blocks |= !fits;
    while (!fits && make_room_for(sequence, batch)) fits = reserve_blocks(sequence);
    if (fits) add_span(sequence, batch);
  }
}

void Scheduler::add_span(Sequence& sequence, Batch& batch) {
  Lease& lease = sequence.lease;
  Span& span = batch.forward.spans.emplace_back();
  span.slot = *lease.slot;
  span.position = sequence.cached_tokens;
  if (sequence.unconfirmed == 0) {
    const int count = std::min(sequence.length() - span.position, batch.token_budget);
    span.tokens = sequence.tokens(span.position, span.position + count);
  }
  batch.token_budget -= span.size();
  sequence.cached_tokens += span.size();
  lease.last_step = batch.forward.id;
  publish_full_blocks(sequence);

  const int blocks = blocks_for(sequence.cached_tokens);
  span.new_blocks.assign(lease.blocks.begin() + sequence.announced_blocks,
                         lease.blocks.begin() + blocks);
  sequence.announced_blocks = blocks;

  if (span.position < sequence.prompt_length) {
    ask_for_scores(*sequence.job, span, batch);
    if (sequence.cached_tokens >= sequence.prompt_length) set_fork_point(sequence);
  }
  span.sample = sequence.cached_tokens == sequence.length();
  if (span.sample) {
    ++sequence.unconfirmed;
    in_flight_.back().samplers.push_back(&sequence);
    if (sequence.has_grammar) in_flight_.back().unmasked.push_back(&sequence);
  }
}

void Scheduler::ask_for_scores(OpenJob& job, const Span& span, Batch& batch) {
  const int first = job.next_to_score();
  const int count = std::min(job.unscored, span.position + span.size() - first);
  if (count <= 0) return;
  const auto following = job.asked.prompt.begin() + first + 1;
  batch.forward.scorings.push_back({.slot = span.slot,
                                    .position = first,
                                    .following = {following, following + count},
                                    .top_logprobs = *job.asked.prompt_logprobs});
  job.unscored -= count;
  in_flight_.back().scored.push_back({job.asked.id, count});
}

// Covers the whole sequence, so that a prefill never runs out of blocks half-way.
bool Scheduler::reserve_blocks(Sequence& sequence) {
  std::vector<BlockId>& blocks = sequence.lease.blocks;
  const int missing = blocks_for(sequence.length()) - static_cast<int>(blocks.size());
  if (missing > blocks_.available()) return false;
  for (int i = 0; i < missing; ++i) blocks.push_back(blocks_.take());
  return true;
}

// Returns whether it gave anything up.
bool Scheduler::make_room_for(const Sequence& sequence, Batch& batch) {
  if (blocks_return_soon(batch)) return false;
  if (fork_point_) {
    drop_fork_point();
  } else if (&sequence != &running_.back()) {
    preempt(running_.back(), batch);
  } else {
    return false;
  }
  return true;
}

bool Scheduler::blocks_return_soon(Batch& batch) const {
  const auto ends_a_lease = [](const StepInFlight& step) { return !step.ended_leases.empty(); };
  if (std::ranges::any_of(in_flight_, ends_a_lease)) return true;
  if (!batch.a_sequence_is_finishing) {
    batch.a_sequence_is_finishing = std::ranges::any_of(running_, &Sequence::fully_scheduled);
  }
  return *batch.a_sequence_is_finishing;
}

void Scheduler::preempt(Sequence& victim, Batch& batch) {
  publish_full_blocks(victim);
  const int written = blocks_for(victim.cached_tokens);
  if (written > 0 && written <= host_blocks_.available()) {
    for (int i = 0; i < written; ++i) {
      victim.host_blocks.push_back(host_blocks_.take());
      batch.forward.swap_outs.push_back({victim.lease.blocks[i], victim.host_blocks[i]});
    }
    victim.lease.last_step = batch.forward.id;
    ++counted_.swapped;
    ++counted_.swaps;
  } else {
    victim.cached_tokens = 0;
  }
  ++counted_.preemptions;
  end_lease(std::exchange(victim.lease, {}));
  victim.state = State::kWaiting;
  waiting_.splice(waiting_.begin(), running_, place_of(victim));
}

// At once, since only the copies of a later step can touch them next.
void Scheduler::free_host_blocks(Sequence& sequence) {
  if (sequence.host_blocks.empty()) return;
  for (const BlockId block : std::exchange(sequence.host_blocks, {})) host_blocks_.put_back(block);
  --counted_.swapped;
}

// The sequence goes on writing in the last of these blocks, but only past what a fork reads.
void Scheduler::set_fork_point(const Sequence& sequence) {
  if (fork_point_ || !is_next_in_queue(sequence.job)) return;
  const auto first = sequence.lease.blocks.begin();
  fork_point_ = {.blocks = {first, first + blocks_for(sequence.prompt_length - 1)},
                 .last_step = next_step_};
  for (const BlockId block : fork_point_->blocks) blocks_.share(block);
}

void Scheduler::drop_fork_point() {
  if (fork_point_) end_lease(*std::exchange(fork_point_, std::nullopt));
}

bool Scheduler::is_next_in_queue(const OpenJob* job) const {
  return !waiting_.empty() && waiting_.front().job == job;
}

void Scheduler::publish_full_blocks(Sequence& sequence) {
  if (!options_.prefix_caching) return;
  const int known = std::min(sequence.cached_tokens, sequence.confirmed_length());
  const std::span<const BlockId> blocks = sequence.lease.blocks;
  for (int& i = sequence.published_blocks; (i + 1) * options_.kv_block_tokens <= known; ++i) {
    blocks_.publish(blocks[i], content_of(sequence, blocks.first(i)), sequence.lease.last_step);
  }
}

// Of the block that follows `before`.
BlockPool::Content Scheduler::content_of(const Sequence& sequence,
                                         std::span<const BlockId> before) const {
  const int begin = static_cast<int>(before.size()) * options_.kv_block_tokens;
  return {.after = before.empty() ? std::nullopt : std::optional(before.back()),
          .tokens = sequence.tokens(begin, begin + options_.kv_block_tokens),
          .salt = sequence.job->asked.cache_salt};
}

int Scheduler::blocks_for(int tokens) const {
  return (tokens + options_.kv_block_tokens - 1) / options_.kv_block_tokens;
}

void Scheduler::take_scores(const StepInFlight& step, std::vector<SampledToken> scores) {
  auto next = std::make_move_iterator(scores.begin());
  for (const auto& [id, tokens] : step.scored) {
    if (const auto found = jobs_.find(id); found != jobs_.end()) {
      std::vector<SampledToken>& all = *found->second.scores;
      all.insert(all.end(), next, next + tokens);
    }
    next += tokens;
  }
}

void Scheduler::end(Sequence& sequence) {
  OpenJob& job = *sequence.job;
  const bool was_next_in_queue = is_next_in_queue(&job);
  const bool ran = std::exchange(sequence.state, State::kEnded) == State::kRunning;
  if (ran) {
    typical_answer_ += (std::ssize(sequence.output) - typical_answer_) / kAnswersRemembered;
    publish_full_blocks(sequence);
    end_lease(std::move(sequence.lease));
  }
  free_host_blocks(sequence);
  if (sequence.has_grammar) job.matchers[sequence.choice].reset();

  Sequences& list = ran ? running_ : waiting_;
  const auto place = *std::exchange(job.choices[sequence.choice], std::nullopt);
  if (in_flight_.empty()) {
    list.erase(place);
  } else {
    // A step in flight may still point to it.
    Sequences& ended = in_flight_.back().ended_sequences;
    ended.splice(ended.end(), list, place);
  }
  if (was_next_in_queue && !is_next_in_queue(&job)) drop_fork_point();
  if (--job.open_choices == 0) jobs_.erase(jobs_.find(job.asked.id));
}

void Scheduler::end_lease(Lease lease) {
  const auto last_use = std::ranges::find(in_flight_, lease.last_step, &StepInFlight::id);
  if (last_use == in_flight_.end()) {
    release(lease);
  } else {
    last_use->ended_leases.push_back(std::move(lease));
  }
}

void Scheduler::release(const Lease& lease) {
  if (lease.slot) slots_.put_back(*lease.slot);
  blocks_.release(lease.blocks);
}

}  // namespace weft
