// Runs steps on one rank.
#pragma once

#include <functional>
#include <memory>

#include "weft/engine/backend/device.h"
#include "weft/engine/backend/peer_group.h"
#include "weft/engine/executor/options.h"
#include "weft/engine/overlap/trial.h"
#include "weft/engine/step/scheme_report.h"
#include "weft/engine/step/step.h"

namespace weft {

struct Pipeline;

// One thread calls everything but collect(), which may have a thread of its own. After an
// exception the rank is out of step with its group and must end.
class Executor {
 public:
  // May wrap the loaded stages, before anything runs them.
  using Adapt = std::function<void(Pipeline&)>;

  // Loads this rank's shard and reserves its activations. Runs no collective.
  Executor(Device& device, Communicator& group, const ExecutorOptions& options,
           const Adapt& adapt = nullptr);
  ~Executor();

  DType dtype() const;
  const SchemeReport& quantized() const;
  // What fits on this rank, and no more than all slots could ever use.
  KvCapacity kv_capacity(const KvBudget& budget) const;
  // Null unless the options allow the peer seam. The caller connects it before a trial or a tactic
  // uses that seam.
  PeerGroup* peers() const;
  // See Hardware::peer_tokens. Once the peers are connected.
  int peer_tokens() const;
  // Before start(), on all ranks at once. A trial has no more tokens than a step could.
  TrialResult measure(const Trial& trial);
  // Allocates the pool that the ranks agreed on, warms up and captures graphs, on all ranks at
  // once.
  void start(KvCapacity capacity, const Tactics& tactics);

  // Each enqueues its half of a step and returns. At most kMaxStepsInFlight steps are uncollected.
  void forward(const Forward& step);
  void sample(const Sample& step);
  // Waits for the oldest uncollected step, whose sample() has returned. Called once per step.
  StepResult collect();

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace weft
