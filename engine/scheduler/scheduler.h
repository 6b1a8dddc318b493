// Decides what each step runs: continuous batching and chunked prefill over a paged KV cache, with
// shared prefixes and preemption. A state machine with no I/O, threads or device.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <unordered_map>
#include <vector>

#include "weft/engine/scheduler/block_pool.h"
#include "weft/engine/scheduler/forecast.h"
#include "weft/engine/scheduler/free_list.h"
#include "weft/engine/scheduler/job.h"
#include "weft/engine/scheduler/mask_request.h"
#include "weft/engine/scheduler/sequence.h"

namespace weft {

// Age is the only priority: choices start in order of arrival, and only a younger one is preempted
// for an older one. The oldest can therefore always go on, and so none starves.
class Scheduler {
 public:
  explicit Scheduler(const SchedulerOptions& options, TokenDigest digest = digest_of);

  // Throws std::invalid_argument for a job that could never run.
  void add(Job job);
  // The job gets no more output. Does nothing if it has finished.
  void cancel(JobId id);
  // The same for one of its choices.
  void cancel(JobId id, int choice);
  // Cancels an open job, and returns it with its outputs so far. Any scheduler can go on with it.
  Job withdraw(JobId id);
  // Whether an open job has a choice that does not wait.
  bool is_running(JobId id) const;
  bool has_steps_in_flight() const { return !in_flight_.empty(); }

  // The next step, or nothing if there is no work until another call changes the state.
  std::optional<Forward> schedule();
  // Whether the last step samples under a grammar, so that its second half cannot go with it. No
  // step is scheduled until its requests have been taken.
  bool awaits_masks() const;
  // Once the tokens that they follow are known. They last until the next call of any other kind.
  std::optional<MaskRequests> take_mask_requests();
  // Takes the result of the oldest step in flight, and returns the outputs that are still wanted.
  std::vector<JobOutput> complete(StepResult result);

  SchedulerStats stats() const;

 private:
  struct ScoredRun {
    JobId job = 0;
    int tokens = 0;
  };

  struct StepInFlight {
    StepId id = 0;
    std::vector<Sequence*> samplers{};
    std::vector<Sequence*> unmasked{};  // Those of them whose masks have yet to be asked for.
    std::vector<ScoredRun> scored{};
    // Both are let go when this step returns.
    std::vector<Lease> ended_leases{};
    Sequences ended_sequences;
  };

  // The step in the making, which is also the last of in_flight_.
  struct Batch {
    Forward forward{};
    int token_budget = 0;
    std::size_t listed_tokens = 0;
    bool short_of_blocks = false;
    BlockForecast forecast{};                       // Only if any sequence waits.
    std::optional<bool> a_sequence_is_finishing{};  // Looked up once, if at all.
  };

  // Where a waiting sequence's first tokens can come from.
  struct Start {
    std::vector<BlockId> shared{};
    int tokens = 0;
    std::optional<BlockId> copied{};  // Follows the shared blocks, and is partly filled.
    bool written_in_this_step = false;
  };

  void continue_running(Batch& batch);
  void add_span(Sequence& sequence, Batch& batch);
  void ask_for_scores(OpenJob& job, const Span& span, Batch& batch);

  void admit_waiting(Batch& batch);
  bool try_to_admit(Sequence& sequence, Batch& batch);
  bool has_room_for(const Sequence& sequence, const Batch& batch) const;
  Start start_from_fork_point(const Sequence& sequence) const;
  Start start_from_prefix_cache(const Sequence& sequence) const;
  void admit(Sequence& sequence, Start start, Admission admission, Batch& batch);

  BlockForecast::Growth growth_of(const Sequence& sequence, int blocks) const;
  void forecast(const Sequence& sequence, Batch& batch) const;
  bool reserve_blocks(Sequence& sequence);
  bool make_room_for(const Sequence& sequence, Batch& batch);
  bool blocks_return_soon(Batch& batch) const;
  void preempt(Sequence& victim, Batch& batch);
  void free_host_blocks(Sequence& sequence);

  void set_fork_point(const Sequence& sequence);
  void drop_fork_point();
  bool is_next_in_queue(const OpenJob* job) const;

  void publish_full_blocks(Sequence& sequence);
  BlockPool::Content content_of(const Sequence& sequence, std::span<const BlockId> before) const;
  int blocks_for(int tokens) const;

  void take_scores(const StepInFlight& step, std::vector<SampledToken> scores);
  void end(Sequence& sequence);
  void end_lease(Lease lease);
  void release(const Lease& lease);

  SchedulerOptions options_;
  FreeList slots_;
  BlockPool blocks_;
  FreeList host_blocks_;
  std::unordered_map<JobId, OpenJob> jobs_;
  // Keeps the sequences close together: a step's time is mostly that of fetching them.
  std::pmr::unsynchronized_pool_resource sequence_memory_;
  // Both oldest first. Every running sequence is older than every waiting one.
  Sequences running_{&sequence_memory_};
  Sequences waiting_{&sequence_memory_};
  // The computed prompt of the job that is next in the queue, kept for its other choices.
  std::optional<Lease> fork_point_;
  std::deque<StepInFlight> in_flight_;
  StepId next_step_ = 1;
  double typical_answer_ = 0;  // In tokens: a moving average.
  SchedulerStats counted_;     // The fields that do not follow from the above.
};

}  // namespace weft
