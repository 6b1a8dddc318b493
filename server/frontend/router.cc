#include "weft/server/frontend/router.h"

#include <algorithm>
#include <tuple>
#include <utility>

namespace weft {
namespace {

// What an open choice weighs against prompt tokens that must be computed. So a cached system prompt
// of 2,048 tokens draws requests to its replica until that has 32 more than another.
constexpr int kTokensPerOpenChoice = 64;

ReplicaStatus with_counts_of(const ReplicaStatus& past, ReplicaStatus now) {
  now.load.prefix_query_tokens += past.load.prefix_query_tokens;
  now.load.prefix_hit_tokens += past.load.prefix_hit_tokens;
  now.load.preemptions += past.load.preemptions;
  now.load.swaps += past.load.swaps;
  for (const auto& [execution, count] : past.steps) now.steps[execution] += count;
  now.restarts = past.restarts;
  return now;
}

}  // namespace

void Router::submit(Order order) {
  if (order.entries.empty()) return;
  const Hashes hashes = hashes_of(order);
  std::unique_lock lock(mutex_);
  if (const std::optional<std::string> cause = closed_because_) {
    lock.unlock();
    return order.listener->on_abort(*cause);
  }
  Seat* seat = best_seat(order, hashes);
  if (seat == nullptr) {
    std::erase_if(held_, [](const Order& held) { return held.cancelled.stop_requested(); });
    return held_.push_back(std::move(order));
  }
  for (const auto& prompt : hashes) seat->prefixes.add(prompt);
  seat->replica->submit(std::move(order));
}

void Router::seat(int index, Replica& replica) {
  const SchedulerOptions limits = replica.status().limits;
  std::unique_lock lock(mutex_);
  Seat& seat = seats_.at(index);
  seat.replica = &replica;
  seat.takes_orders = true;
  seat.prefixes = PrefixMemory(
      limits.prefix_caching ? std::int64_t{limits.kv_blocks} * limits.kv_block_tokens : 0);
  seat.past.limits = limits;
  tell_watcher();
  std::deque<Order> held = std::exchange(held_, {});
  lock.unlock();
  for (Order& order : held) submit(std::move(order));
}

void Router::vacate(int index, bool by_loss) {
  std::unique_lock lock(mutex_);
  Seat& seat = seats_.at(index);
  if (seat.replica == nullptr) return;
  seat.takes_orders = false;
  tell_watcher();
  lock.unlock();
  Remains remains = seat.replica->evacuate(by_loss ? std::optional(index) : std::nullopt);

  lock.lock();
  seat.past = with_counts_of(seat.past, std::exchange(seat.replica, nullptr)->status());
  seat.past.ranks.clear();
  seat.past.load.kv_blocks_in_use = seat.past.load.kv_blocks_cached = 0;
  resumed_ += std::ssize(remains.orders);
  for (const int excused : remains.excused) ++seats_.at(excused).excused_losses;
  lock.unlock();
  for (Order& order : remains.orders) submit(std::move(order));
}

int Router::take_excused_losses(int index) {
  const std::lock_guard lock(mutex_);
  return std::exchange(seats_.at(index).excused_losses, 0);
}

void Router::count_restart(int index) {
  const std::lock_guard lock(mutex_);
  ++seats_.at(index).past.restarts;
}

void Router::drain() {
  const std::lock_guard lock(mutex_);
  is_draining_ = true;
  tell_watcher();
}

void Router::close(const std::string& cause) {
  std::unique_lock lock(mutex_);
  if (closed_because_) return;
  closed_because_ = cause;
  tell_watcher();
  watcher_ = nullptr;
  const std::deque<Order> held = std::exchange(held_, {});
  lock.unlock();
  for (const Order& order : held) order.listener->on_abort(cause);
}

bool Router::ready() const {
  const std::lock_guard lock(mutex_);
  return is_ready();
}

bool Router::is_draining() const {
  const std::lock_guard lock(mutex_);
  return is_draining_;
}

void Router::watch_readiness(std::function<void(bool)> watcher) {
  const std::lock_guard lock(mutex_);
  watcher_ = std::move(watcher);
  tell_watcher();
}

RouterStatus Router::status() const {
  const std::lock_guard lock(mutex_);
  RouterStatus status{.resumed = resumed_};
  for (const Seat& seat : seats_) {
    ReplicaStatus& replica = status.replicas.emplace_back(
        seat.replica != nullptr ? with_counts_of(seat.past, seat.replica->status()) : seat.past);
    if (!seat.takes_orders) replica.ranks.clear();
  }
  for (const Order& order : held_) {
    if (!order.cancelled.stop_requested()) status.held += order.open_choices();
  }
  return status;
}

Router::Hashes Router::hashes_of(const Order& order) const {
  Hashes hashes;
  if (seats_.size() == 1) return hashes;
  for (const Order::Entry& entry : order.entries) hashes.push_back(prefix_hashes(entry.job));
  return hashes;
}

Router::Seat* Router::best_seat(const Order& order, const Hashes& hashes) {
  const int length = order.least_model_len();
  const auto cost = [&](const Seat& seat) {
    const int open = seat.replica->open_choices();
    std::int64_t tokens = std::int64_t{open} * kTokensPerOpenChoice;
    for (const auto& prompt : hashes) tokens -= seat.prefixes.known_tokens(prompt);
    const SchedulerOptions& limits = seat.past.limits;
    return std::tuple(length > limits.max_model_len, open >= limits.max_num_seqs, tokens);
  };
  Seat* best = nullptr;
  for (Seat& seat : seats_) {
    if (seat.takes_orders && (best == nullptr || cost(seat) < cost(*best))) best = &seat;
  }
  return best;
}

bool Router::is_ready() const {
  return !is_draining_ && !closed_because_ && std::ranges::any_of(seats_, &Seat::takes_orders);
}

void Router::tell_watcher() const {
  if (watcher_) watcher_(is_ready());
}

}  // namespace weft
