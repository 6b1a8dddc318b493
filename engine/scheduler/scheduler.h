// Decides what each step runs: continuous batching and chunked prefill over a paged KV cache. A
// state machine with no I/O, threads or device.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <unordered_map>
#include <vector>

#include "weft/engine/scheduler/free_list.h"
#include "weft/engine/scheduler/job.h"

namespace weft {

// Age is the only priority: jobs start in order of arrival, and only a younger job is preempted
// for an older one. The oldest can therefore always go on, and so none starves.
class Scheduler {
 public:
  explicit Scheduler(const SchedulerOptions& options);

  // Throws std::invalid_argument for a job that could never produce a token.
  void add(Job job);
  // The job gets no more output. Does nothing if it has finished.
  void cancel(JobId id);
  // The same for one of its choices.
  void cancel(JobId id, int choice);

  // The next step, or nothing if there is no work until another call changes the state.
  std::optional<Forward> schedule();
  // Takes the result of the oldest step in flight, and returns the tokens that are still wanted.
  std::vector<JobOutput> complete(StepResult result);

  SchedulerStats stats() const;

 private:
  // What a running sequence holds on the ranks.
  struct Lease {
    int slot = 0;
    std::vector<BlockId> blocks{};
    int announced_blocks = 0;  // How many of them the ranks have been told of.
    int cached_tokens = 0;     // Once the steps in flight have run.
    StepId last_step = 0;
  };

  struct Sequence {
    JobId id = 0;
    std::vector<TokenId> tokens{};  // The prompt and the confirmed output.
    int unconfirmed = 0;            // Tokens that steps in flight will add.
    int max_length = 0;
    SamplingParams sampling{};
    std::vector<TokenId> stop_tokens{};  // Sorted.
    std::optional<Lease> lease{};        // While it runs.

    int length() const { return static_cast<int>(tokens.size()) + unconfirmed; }
    bool fully_scheduled() const { return length() == max_length; }
  };

  struct StepInFlight {
    StepId id = 0;
    std::vector<JobId> samplers{};
    std::vector<Lease> ended_leases{};  // Released when this step returns.
  };

  struct Batch {
    Forward forward{};
    std::vector<JobId> samplers{};
    int token_budget = 0;
  };

  void continue_running(Batch& batch);
  void admit_waiting(Batch& batch);
  void add_span(Sequence& sequence, Batch& batch);

  int blocks_for(int tokens) const;
  bool reserve_blocks(Sequence& sequence);
  bool blocks_return_soon() const;
  void preempt_youngest();
  void end_lease(Sequence& sequence);
  void release(const Lease& lease);

  SchedulerOptions options_;
  FreeList slots_;
  FreeList blocks_;
  std::unordered_map<JobId, Sequence> sequences_;
  // Both oldest first. Every running sequence is older than every waiting one.
  std::vector<Sequence*> running_;
  std::deque<Sequence*> waiting_;
  std::deque<StepInFlight> in_flight_;
  StepId next_step_ = 1;
  std::int64_t preemptions_ = 0;
};

}  // namespace weft
