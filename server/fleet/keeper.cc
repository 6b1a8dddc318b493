#include "weft/server/fleet/keeper.h"

#include <spdlog/spdlog.h>

#include <condition_variable>
#include <utility>

#include "weft/server/fleet/model_length.h"
#include "weft/server/fleet/tuning.h"

namespace weft {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::seconds kGrowthCheck{1};

void pause(RestartBudget::Seconds time, const std::stop_token& stopped) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_for(lock, stopped, time, [] { return false; });
}

}  // namespace

Keeper::Keeper(const ReplicaPlan& plan, Recruiter& workers, Router& router, KeeperOptions options)
    : plan_(plan), workers_(workers), router_(router), options_(std::move(options)) {}

void Keeper::run(const std::stop_token& stopped) {
  const std::string& label = options_.label;
  for (RestartBudget budget(options_.restarts); !stopped.stop_requested();) {
    const Life life = live(stopped);
    if (stopped.stop_requested()) return;
    if (!first_length_) throw std::runtime_error(label + life.cause);
    if (life.was_lost) {
      // A client must not be able to end the server. Ranks that survive no step fail to warm up.
      budget.refund(router_.take_excused_losses(options_.index));
      const std::optional<RestartBudget::Seconds> delay = budget.spend(life.service);
      if (!delay) {
        throw std::runtime_error(fmt::format("{}{}\n  no restart is left of --max-restarts {}",
                                             label, life.cause, options_.restarts.max_restarts));
      }
      spdlog::warn("{}{}; restart {} of {} follows in {:g} s", label, life.cause, budget.used(),
                   options_.restarts.max_restarts, delay->count());
      pause(*delay, stopped);
    }
    router_.count_restart(options_.index);
  }
}

Keeper::Life Keeper::live(const std::stop_token& stopped) {
  std::optional<WorkerGroup> group;
  std::optional<Replica> replica;
  std::optional<Clock::time_point> up_since;
  GroupEnded end = GroupEnded::by_request();
  try {
    group.emplace(workers_.gather(stopped));
    const std::stop_callback stop(stopped, [&] { group->end(GroupEnded::by_request()); });
    const FirstStart started = start(*group, replica);
    workers_.note_start();
    router_.seat(options_.index, *replica);
    up_since = Clock::now();
    announce(*group, started);
    while (!workers_.could_grow()) group->watch(kGrowthCheck);
    spdlog::info("{}enough workers have joined to go back to {} ranks", options_.label,
                 workers_.ranks());
  } catch (const GroupEnded& reason) {
    end = reason;
  } catch (const std::exception& error) {
    end = GroupEnded::by_failure(error.what());
  }

  Life life{.was_lost = end.kind() != GroupEnded::Kind::kRequest};
  if (up_since) life.service = Clock::now() - *up_since;
  if (group) group->disconnect();
  router_.vacate(options_.index, life.was_lost);
  life.cause = workers_.dismiss(end);
  return life;
}

FirstStart Keeper::start(WorkerGroup& group, std::optional<Replica>& replica) {
  for (int rank = 0; const RankInfo& info : group.describe()) {
    spdlog::info("{}rank {} is process {} on {} ({}){}", options_.label, rank++, info.pid,
                 info.device, info.device_name, info.host.empty() ? "" : " of " + info.host);
  }
  const ExecutorOptions executor = plan_.executor_for(group.workers());
  const LoadReport loaded = group.load(executor, plan_.kv_budget);
  const std::int64_t pool_tokens = std::int64_t{loaded.kv.blocks} * kKvBlockTokens;
  spdlog::info("{}loaded in {}; the KV cache holds {} tokens and the swap space {}", options_.label,
               loaded.dtype, pool_tokens, std::int64_t{loaded.kv.swap_blocks} * kKvBlockTokens);
  const int length = length_for(pool_tokens);

  const Tactics tactics = choose_tactics(executor, loaded.hardware, group, plan_.cache_root);
  replica.emplace(group,
                  SchedulerOptions{.max_model_len = length,
                                   .max_num_seqs = executor.max_num_seqs,
                                   .max_num_batched_tokens = executor.max_num_batched_tokens,
                                   .kv_blocks = loaded.kv.blocks,
                                   .kv_block_tokens = kKvBlockTokens,
                                   .swap_blocks = loaded.kv.swap_blocks,
                                   .prefix_caching = plan_.prefix_caching},
                  tactics);
  group.start(loaded.kv, tactics, [&replica](int rank, StepResult result) {
    replica->receive(rank, std::move(result));
  });
  return {loaded, length};
}

// After a loss, shorter requests are better than none, whatever was asked for.
int Keeper::length_for(std::int64_t pool_tokens) const {
  const int wanted = first_length_.value_or(plan_.executor.max_model_len);
  const int length = length_within_pool(wanted, plan_.length_was_asked && !first_length_,
                                        pool_tokens, plan_.executor.kv_cache_dtype);
  if (length < wanted) {
    spdlog::warn("{}--max-model-len is lowered from {}{} to {}, to fit the KV cache",
                 options_.label, first_length_ ? "" : "the model's ", wanted, length);
  }
  return length;
}

void Keeper::announce(const WorkerGroup& group, const FirstStart& start) {
  const auto ranks = std::ssize(group.workers());
  if (ranks < workers_.ranks()) {
    spdlog::warn("{}up on only {} of {} ranks, under epoch {}, since the rest stay lost",
                 options_.label, ranks, workers_.ranks(), group.epoch());
  } else if (first_length_) {
    spdlog::info("{}up again, under epoch {}", options_.label, group.epoch());
  }
  if (first_length_) return;
  first_length_ = start.max_model_len;
  options_.on_first_start(start);
}

}  // namespace weft
