// Fork-join parallelism for the CPU operators.
#pragma once

#include <atomic>
#include <functional>
#include <thread>
#include <vector>

namespace weft::cpu {

// Serves one calling thread, which takes part in the work.
class ThreadPool {
 public:
  explicit ThreadPool(int threads);
  ~ThreadPool();

  int threads() const { return static_cast<int>(helpers_.size()) + 1; }

  // Calls task(0) ... task(count - 1) in any order and returns when all are done. A task must not
  // throw or use the pool.
  void for_each(int count, const std::function<void(int)>& task);

 private:
  static constexpr int kDismissed = -1;

  void dismiss();
  void help();
  void take_tasks();

  // Read only by a thread that has claimed a task, for which for_each() then waits. It never waits
  // for a helper that claimed none, which on a busy machine may not run for milliseconds.
  const std::function<void(int)>* task_ = nullptr;
  int count_ = 0;
  std::atomic<int> unclaimed_ = 0;
  std::atomic<int> unfinished_ = 0;
  std::vector<std::jthread> helpers_;
};

}  // namespace weft::cpu
