#include "weft/server/fleet/fleet.h"

#include <spdlog/spdlog.h>

#include <utility>

namespace weft {

Fleet::Fleet(ReplicaPlan plan, std::vector<std::unique_ptr<Recruiter>> recruiters, Router& router,
             const RestartOptions& restarts)
    : plan_(std::move(plan)),
      router_(router),
      restarts_(restarts),
      replicas_(static_cast<int>(recruiters.size())) {
  for (int index = 0; index < replicas_; ++index) {
    keepers_.emplace_back([this, index, workers = std::move(recruiters[index])](
                              const std::stop_token& stopped) { keep(index, *workers, stopped); });
  }
}

Fleet::~Fleet() {
  for (std::jthread& keeper : keepers_) keeper.request_stop();
}

std::optional<FirstStart> Fleet::await_start(const std::stop_token& stopped) {
  std::unique_lock lock(mutex_);
  if (!changed_.wait(lock, stopped, [this] { return started_ == replicas_ || given_up_ > 0; })) {
    return std::nullopt;
  }
  if (started_ < replicas_) throw std::runtime_error(last_cause_);
  return smallest_;
}

void Fleet::watch(const std::stop_token& stopped) {
  std::unique_lock lock(mutex_);
  if (changed_.wait(lock, stopped, [this] { return given_up_ == replicas_; })) {
    throw std::runtime_error(last_cause_);
  }
}

void Fleet::keep(int index, Recruiter& workers, const std::stop_token& stopped) try {
  Keeper(plan_, workers, router_,
         {.index = index,
          .label = replicas_ > 1 ? fmt::format("replica {}: ", index) : "",
          .restarts = restarts_,
          .on_first_start = [this](const FirstStart& start) { note_start(start); }})
      .run(stopped);
} catch (const std::exception& error) {
  const std::lock_guard lock(mutex_);
  last_cause_ = error.what();
  if (++given_up_ < replicas_ && started_ == replicas_) {
    spdlog::error("{}\n  the other replicas go on", last_cause_);
  }
  changed_.notify_all();
}

void Fleet::note_start(const FirstStart& start) {
  const std::lock_guard lock(mutex_);
  ++started_;
  if (!smallest_ || start.max_model_len < smallest_->max_model_len) smallest_ = start;
  changed_.notify_all();
}

}  // namespace weft
