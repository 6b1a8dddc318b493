// Fork-join parallelism for the CPU operators.
#pragma once

#include <atomic>
#include <cstdint>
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
  void help();
  void take_tasks();

  const std::function<void(int)>* task_ = nullptr;  // Null tells the helpers to end.
  int count_ = 0;
  std::atomic<int> next_ = 0;
  std::atomic<std::uint32_t> round_ = 0;
  std::atomic<std::uint32_t> busy_helpers_ = 0;
  std::vector<std::jthread> helpers_;
};

}  // namespace weft::cpu
