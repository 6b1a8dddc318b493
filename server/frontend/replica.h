// One copy of the model at work: the loop that feeds a scheduler's steps to a group of ranks.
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

namespace weft {

struct RankInfo {
  std::string device{};
  std::string device_name{};
  int pid = 0;
  std::string uuid{};
};

// The workers of one replica. Their results come back through Replica::receive.
class Ranks {
 public:
  virtual ~Ranks() = default;
  virtual std::vector<RankInfo> describe() const = 0;
  // To every rank.
  virtual void send(const Forward& forward, const Sample& sample) = 0;
  // Ends the ranks, since their results cannot be trusted.
  virtual void fail(const std::string& cause) = 0;
};

// Called on the replica's output thread.
class JobListener {
 public:
  virtual ~JobListener() = default;
  // Returns whether the choice should go on. Tokens already on their way may follow a `false`.
  virtual bool on_output(JobOutput output) = 0;
  virtual void on_abort(const std::string& cause) = 0;
};

struct ReplicaStatus {
  std::vector<RankInfo> ranks{};
  SchedulerOptions limits{};
  Tactics tactics{};
  SchedulerStats load{};
  std::map<Execution, std::int64_t> steps{};
  std::int64_t restarts = 0;
};

// Any thread may call, and no call waits for a step. Listeners run on a thread of their own, so the
// next step never waits for text or for a client.
class Replica {
 public:
  Replica(Ranks& ranks, const SchedulerOptions& options, const Tactics& tactics = {});
  ~Replica();

  // The jobs must be ones that Scheduler::add accepts. A stop request cancels them all.
  void submit(std::vector<Job> jobs, std::shared_ptr<JobListener> listener,
              std::stop_token cancelled);
  void receive(int rank, StepResult result);
  // Aborts the open jobs and all later ones.
  void close(std::string cause);

  bool is_open() const { return is_open_; }
  ReplicaStatus status() const;

 private:
  struct OpenJob {
    std::shared_ptr<JobListener> listener;
    std::bitset<kMaxChoicesPerPrompt> choices;  // Those that are open.
    std::optional<std::stop_callback<std::function<void()>>> on_cancel;
  };

  // Runs `change` on the step thread, and then sends every step that has become possible.
  void update(std::function<void()> change);
  void cancel(JobId id);
  void cancel(JobId id, int choice);
  void end_choice(JobId id, int choice);
  StepResult take_agreed_result();
  void complete(StepResult result);
  void abort_open_jobs(const std::string& cause);

  Ranks& ranks_;

  // The step thread's own.
  Scheduler scheduler_;
  std::unordered_map<JobId, OpenJob> open_jobs_;
  std::vector<std::deque<StepResult>> results_;  // By rank.
  std::optional<std::string> closed_because_;

  std::atomic<bool> is_open_ = true;
  mutable std::mutex status_mutex_;
  ReplicaStatus status_;

  TaskQueue output_thread_{"weft-output"};
  TaskQueue step_thread_{"weft-step"};
};

}  // namespace weft
