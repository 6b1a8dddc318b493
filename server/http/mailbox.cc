#include "weft/server/http/mailbox.h"

#include <utility>

namespace weft::http {
namespace {

// A task is about one write to a socket, so a turn stays well under a millisecond.
constexpr int kTasksPerTurn = 16;

}  // namespace

void Mailbox::open() {
  const std::lock_guard lock(mutex_);
  loop_ = std::this_thread::get_id();
}

void Mailbox::close() {
  std::deque<Task> dropped;  // Outlives the lock, since a task's destructor may post.
  const std::lock_guard lock(mutex_);
  closed_ = true;
  dropped.swap(tasks_);
}

void Mailbox::post(Task task) {
  std::unique_lock lock(mutex_);
  if (closed_) return;
  if (std::this_thread::get_id() == loop_) {
    lock.unlock();
    return task();
  }
  tasks_.push_back(std::move(task));
  if (!std::exchange(scheduled_, true)) schedule_([this] { run_some(); });
}

void Mailbox::run_some() {
  for (int i = 0; i < kTasksPerTurn; ++i) {
    std::unique_lock lock(mutex_);
    if (tasks_.empty()) {
      scheduled_ = false;
      return;
    }
    const Task task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    task();
  }
  schedule_([this] { run_some(); });
}

}  // namespace weft::http
