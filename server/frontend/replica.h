// One copy of the model at work: the loop that feeds a scheduler's steps to a group of ranks, for
// as long as that group lives.
#pragma once

#include <atomic>
#include <bitset>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
#include <unordered_map>
#include <vector>

#include "weft/engine/overlap/tactic.h"
#include "weft/engine/scheduler/scheduler.h"
#include "weft/server/common/task_queue.h"
#include "weft/server/frontend/limits.h"
#include "weft/server/frontend/mask_maker.h"
#include "weft/server/frontend/order.h"

namespace weft {

struct RankInfo {
  std::string device{};
  std::string device_name{};
  int pid = 0;
  std::string uuid{};
  std::string host{};  // Empty for a worker that this server started.
};

// The workers of one replica. Their results come back through Replica::receive.
class Ranks {
 public:
  virtual ~Ranks() = default;
  virtual std::vector<RankInfo> describe() const = 0;
  // To every rank. Either half may be null.
  virtual void send(const Forward* forward, const Sample* sample) = 0;
  // Ends the ranks, since their results cannot be trusted.
  virtual void fail(const std::string& cause) = 0;
};

struct ReplicaStatus {
  std::vector<RankInfo> ranks{};  // Empty while it is down.
  SchedulerOptions limits{};
  Tactics tactics{};
  SchedulerStats load{};
  std::map<Execution, std::int64_t> steps{};
  std::int64_t restarts = 0;
};

// What is left of a replica whose group has ended.
struct Remains {
  std::vector<Order> orders{};  // Oldest first.
  std::vector<int> excused{};   // The seat of each loss that a request has been failed for.
};

// Any thread may call, and no call waits for a step. Listeners run on a thread of their own, so the
// next step never waits for text or for a client.
//
// A job that was running at two losses in a row is a suspect. It runs alone until it has got on, so
// that a third loss proves it to be the cause, and costs no other job a count.
class Replica {
 public:
  static constexpr int kLossesOfSuspect = 2;

  Replica(Ranks& ranks, const SchedulerOptions& options, const Tactics& tactics = {});
  ~Replica();

  void submit(Order order);
  void receive(int rank, StepResult result);
  // Ends its threads, once Ranks::send can no longer block. Every output so far has been delivered
  // when it returns, and later calls are dropped. A `lost_seat` counts against the running jobs.
  Remains evacuate(std::optional<int> lost_seat);

  // Those that have been submitted and have not ended.
  int open_choices() const { return submitted_choices_ + taken_choices_; }
  ReplicaStatus status() const;

 private:
  struct OpenJob {
    std::shared_ptr<JobListener> listener;
    std::bitset<kMaxChoicesPerPrompt> choices;  // Those that are open.
    std::stop_token cancelled;
    std::optional<std::stop_callback<std::function<void()>>> on_cancel;
    std::vector<int> losses{};
    int outputs_to_acquit = 0;  // After so many more, its losses are forgotten.
  };

  // Runs `change` on the step thread, and then sends every step that has become possible.
  void update(std::function<void()> change);
  void send_steps();
  void send_masks(const MaskRequests& requests);
  void take(Order order);
  void isolate_suspects();
  void set_aside(JobId id);
  void schedule(JobId id);
  void publish_load();

  void cancel(JobId id);
  void cancel(JobId id, int choice);
  void end_choice(JobId id, int choice);
  StepResult take_agreed_result();
  void complete(StepResult result);

  Ranks& ranks_;
  const int max_model_len_;

  // The step thread's own.
  Scheduler scheduler_;
  MaskMaker masks_;
  std::unordered_map<JobId, OpenJob> open_jobs_;
  std::map<JobId, Job> set_aside_;  // Open jobs that the scheduler lacks, because of a suspect.
  std::optional<JobId> isolated_;   // The suspect that runs.
  std::vector<std::deque<StepResult>> results_;  // By rank.
  bool has_failed_ = false;

  std::atomic<int> submitted_choices_ = 0;  // Until the step thread takes them.
  std::atomic<int> taken_choices_ = 0;
  mutable std::mutex status_mutex_;
  ReplicaStatus status_;

  TaskQueue output_thread_{"weft-output"};
  TaskQueue step_thread_{"weft-step"};
};

}  // namespace weft
