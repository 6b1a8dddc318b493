// The front-end's side of the worker protocol: brings one group of ranks up, carries its steps, and
// notices its end.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>

#include "weft/engine/executor/options.h"
#include "weft/engine/overlap/trial.h"
#include "weft/engine/step/scheme_report.h"
#include "weft/server/frontend/replica.h"

namespace weft {

// Why a group ended. Only the first reason counts, since the others follow from it.
class GroupEnded : public std::runtime_error {
 public:
  static GroupEnded by_request() { return {"the server is shutting down", true, std::nullopt}; }
  static GroupEnded by_failure(const std::string& cause) { return {cause, false, std::nullopt}; }
  static GroupEnded by_loss_of(int rank) {
    return {"rank " + std::to_string(rank) + " was lost", false, rank};
  }

  bool requested() const { return requested_; }
  // A rank that went without saying why.
  std::optional<int> lost_rank() const { return lost_rank_; }

 private:
  GroupEnded(const std::string& cause, bool requested, std::optional<int> lost_rank)
      : std::runtime_error(cause), requested_(requested), lost_rank_(lost_rank) {}

  bool requested_;
  std::optional<int> lost_rank_;
};

struct LoadReport {
  std::string dtype;
  KvCapacity kv{};  // What fits on every rank, without a swap space that could never be used.
  Hardware hardware{};
  SchemeReport quantized{};  // With the fallbacks of all ranks.
};

// How long the start-up checks wait for a link. NCCL connects during its first collective.
struct LinkPatience {
  std::chrono::milliseconds peers{5'000};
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

// One thread calls gather(), load(), any measure(), start() and wait(), in this order. Each blocks,
// and throws GroupEnded once the group has ended.
class WorkerGroup final : public Ranks {
 public:
  using ResultHandler = std::function<void(int rank, StepResult)>;

  // Listens for `size` workers on a gRPC address.
  WorkerGroup(const std::string& address, int size, std::uint64_t epoch,
              LinkPatience patience = {});
  ~WorkerGroup() override;

  void gather();
  // Connects the ranks with each other, has each load its shard, and checks their links. Where
  // peer access fails, the report has no peer_tokens, unless the options name that seam: it throws.
  LoadReport load(const ExecutorOptions& options, KvBudget budget,
                  std::optional<ModelledLink> modelled = {});
  GroupTrialResult measure(const Trial& trial);
  void start(KvCapacity capacity, const Tactics& tactics, ResultHandler on_result);
  [[noreturn]] void wait();

  // From any thread.
  void end(const GroupEnded& reason);
  // Closes the streams, which makes the workers exit. No result is handled after it returns.
  void disconnect();

  std::vector<RankInfo> describe() const override;
  void send(const Forward& forward, const Sample& sample) override;
  void fail(const std::string& cause) override { end(GroupEnded::by_failure(cause)); }

 private:
  class Coordinator;

  struct PeerAccess {
    int tokens = 0;         // See Hardware::peer_tokens.
    std::string problem{};  // Empty if it works.
    bool broken = false;    // The devices claim to have it.
  };

  PeerAccess probe_peers();
  PeerAccess connect_peers(const std::vector<std::string>& handles);

  LinkPatience patience_;
  std::unique_ptr<Coordinator> coordinator_;
};

}  // namespace weft
