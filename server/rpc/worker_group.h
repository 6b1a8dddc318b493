// The front-end's side of the worker protocol: brings one group of ranks up, carries its steps, and
// notices its end.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "weft/engine/backend/communicator.h"
#include "weft/engine/executor/options.h"
#include "weft/engine/overlap/trial.h"
#include "weft/engine/step/scheme_report.h"
#include "weft/server/frontend/replica.h"
#include "weft/server/rpc/group_ended.h"
#include "weft/server/rpc/worker_link.h"

namespace weft {

struct LoadReport {
  std::string dtype;
  KvCapacity kv{};  // What fits on every rank, without a swap space that could never be used.
  Hardware hardware{};
  SchemeReport quantized{};  // With the fallbacks of all ranks.
};

// How long the start-up checks wait for a link.
struct LinkPatience {
  std::chrono::milliseconds peers{5'000};
  std::chrono::milliseconds joining{
      180'000};  // NCCL connects all pairs, which takes long with many.
  std::chrono::milliseconds communicator{60'000};
};

// For benchmarks: the group's one worker acts as rank 0 of so many.
struct ModelledLink {
  int ranks = 0;
  double bytes_per_second = 0;
};

struct GroupTrialResult {
  std::vector<double> seconds;     // By rank.
  std::vector<Activity> timeline;  // Rank 0's.
};

struct PeerAccess {
  int tokens = 0;         // See Hardware::peer_tokens.
  std::string problem{};  // Empty if it works.
  bool broken = false;    // The devices claim to have it.
};

// One thread calls load(), any measure(), start() and watch(), in this order. Each blocks,
// and throws GroupEnded once the group has ended.
class WorkerGroup final : public Ranks {
 public:
  using ResultHandler = std::function<void(int rank, StepResult)>;

  // The workers are by rank. Each group of a process has an epoch of its own.
  explicit WorkerGroup(WorkerLinks workers, LinkPatience patience = {});
  ~WorkerGroup() override;

  std::uint64_t epoch() const;
  const std::vector<WorkerInfo>& workers() const { return workers_; }

  // Connects the ranks with each other, has each load its shard, and checks their links. Where
  // peer access fails, the report has no peer_tokens, unless the options name that seam: it throws.
  LoadReport load(const ExecutorOptions& options, KvBudget budget,
                  std::optional<ModelledLink> modelled = {});
  GroupTrialResult measure(const Trial& trial);
  void start(KvCapacity capacity, const Tactics& tactics, ResultHandler on_result);
  void watch(std::chrono::milliseconds time);

  // The first two parts of load(), which need no model. Each ends in a checked all-reduce.
  PeerAccess probe_peers();
  void join(GroupOptions group);

  // From any thread.
  void end(const GroupEnded& reason);
  // Closes the streams, which makes the workers exit. No result is handled after it returns.
  void disconnect();

  std::vector<RankInfo> describe() const override;
  void send(const Forward* forward, const Sample* sample) override;
  void fail(const std::string& cause) override { end(GroupEnded::by_failure(cause)); }

 private:
  class Coordinator;

  PeerAccess connect_peers(const std::vector<std::string>& handles);

  LinkPatience patience_;
  std::vector<WorkerInfo> workers_;
  std::unique_ptr<Coordinator> coordinator_;
};

}  // namespace weft
