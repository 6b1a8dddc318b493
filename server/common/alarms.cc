#include "weft/server/common/alarms.h"

#include <pthread.h>

namespace weft {

Alarms::Alarms()
    : thread_([this](const std::stop_token& closed) {
        while (const std::function<void()> task = next(closed)) task();
      }) {
  pthread_setname_np(thread_.native_handle(), "weft-alarms");
}

Alarms::Id Alarms::set(Clock::time_point time, std::function<void()> task) {
  const std::lock_guard lock(mutex_);
  const auto added = tasks_.emplace(Id(time, ++count_), std::move(task)).first;
  if (added == tasks_.begin()) changed_.notify_one();
  return added->first;
}

void Alarms::cancel(const Id& id) {
  const std::lock_guard lock(mutex_);
  tasks_.erase(id);
}

void Alarms::close() {
  thread_ = {};
}

std::function<void()> Alarms::next(const std::stop_token& closed) {
  std::unique_lock lock(mutex_);
  while (!closed.stop_requested()) {
    const auto one_was_set = [this, seen = count_] { return count_ != seen; };
    if (tasks_.empty()) {
      changed_.wait(lock, closed, one_was_set);
    } else if (const Clock::time_point due = tasks_.begin()->first.first; due > Clock::now()) {
      changed_.wait_until(lock, closed, due, one_was_set);
    } else {
      return std::move(tasks_.extract(tasks_.begin()).mapped());
    }
  }
  return nullptr;
}

}  // namespace weft
