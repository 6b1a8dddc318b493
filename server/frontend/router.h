// Deals requests out to the replicas, and moves those of a lost one to the others. While none is
// up, it holds them.
#pragma once

#include <deque>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "weft/server/frontend/prefix_memory.h"
#include "weft/server/frontend/replica.h"

namespace weft {

struct RouterStatus {
  std::vector<ReplicaStatus> replicas{};  // Their counts since the start span restarts.
  int held = 0;                           // Choices that wait for a replica to come back.
  std::int64_t resumed = 0;               // Requests that have left a replica unfinished.
};

// Any thread may call.
class Router {
 public:
  explicit Router(int replicas) : seats_(replicas) {}

  void submit(Order order);

  // The replica must last until vacate() has returned.
  void seat(int index, Replica& replica);
  // Evacuates it.
  void vacate(int index, bool by_loss);
  // How many of the seat's losses have been traced to a request since the last call. That may have
  // happened at another seat, to which the request had moved.
  int take_excused_losses(int index);
  void count_restart(int index);

  // From now on the server is not ready, but the requests that it has taken go on.
  void drain();
  // Aborts the orders that it holds, and all that come to it later.
  void close(const std::string& cause);

  // Whether a replica is up, and the server takes requests.
  bool ready() const;
  bool is_draining() const;
  // Tells `watcher` now, and at each change. It must not call the router.
  void watch_readiness(std::function<void(bool)> watcher);
  RouterStatus status() const;

 private:
  struct Seat {
    Replica* replica = nullptr;
    bool takes_orders = false;
    int excused_losses = 0;
    PrefixMemory prefixes{};
    ReplicaStatus past{};  // The latest limits, and the counts of the earlier replicas.
  };

  using Hashes = std::vector<std::vector<std::uint64_t>>;  // By entry.

  Hashes hashes_of(const Order& order) const;
  Seat* best_seat(const Order& order, const Hashes& hashes);
  bool is_ready() const;
  void tell_watcher() const;

  mutable std::mutex mutex_;
  std::vector<Seat> seats_;
  std::deque<Order> held_;
  std::int64_t resumed_ = 0;
  bool is_draining_ = false;
  std::optional<std::string> closed_because_;
  std::function<void(bool)> watcher_;
};

}  // namespace weft
