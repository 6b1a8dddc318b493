// Threads that run posted tasks. With one thread, tasks run in order and may share state unlocked.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace weft {

class TaskQueue {
 public:
  // Low threads yield their core to any other that wants it.
  enum class Priority : std::uint8_t { kNormal, kLow };

  // `name`, of at most 15 characters, shows in debuggers and profilers.
  explicit TaskQueue(const char* name, int threads = 1, Priority priority = Priority::kNormal);
  ~TaskQueue() { close(); }

  // The task must not throw.
  void post(std::function<void()> task);
  // Runs what has been posted and ends the threads. Later tasks are dropped.
  void close();

 private:
  std::function<void()> next();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> tasks_;
  bool closed_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace weft
