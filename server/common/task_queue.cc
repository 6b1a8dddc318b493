#include "weft/server/common/task_queue.h"

#include <pthread.h>
#include <unistd.h>

#include <tuple>
#include <utility>

namespace weft {

TaskQueue::TaskQueue(const char* name, int threads, Priority priority) {
  constexpr int kLowNiceness = 10;
  for (int i = 0; i < threads; ++i) {
    threads_.emplace_back([this, priority] {
      // On Linux this is a thread's own.
      if (priority == Priority::kLow) std::ignore = nice(kLowNiceness);
      while (const std::function<void()> task = next()) task();
    });
    pthread_setname_np(threads_.back().native_handle(), name);
  }
}

void TaskQueue::post(std::function<void()> task) {
  {
    const std::lock_guard lock(mutex_);
    if (closed_) return;
    tasks_.push_back(std::move(task));
  }
  changed_.notify_one();
}

void TaskQueue::close() {
  {
    const std::lock_guard lock(mutex_);
    closed_ = true;
  }
  changed_.notify_all();
  threads_.clear();
}

std::function<void()> TaskQueue::next() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return closed_ || !tasks_.empty(); });
  if (tasks_.empty()) return nullptr;
  std::function<void()> task = std::move(tasks_.front());
  tasks_.pop_front();
  return task;
}

}  // namespace weft
