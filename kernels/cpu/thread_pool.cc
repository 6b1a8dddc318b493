#include "weft/kernels/cpu/thread_pool.h"

namespace weft::cpu {
namespace {

// Operators follow each other within microseconds, less than a sleep and a wake-up take. Yielding
// rather than spinning keeps this cheap when ranks outnumber cores.
constexpr int kYieldsBeforeSleep = 200;

void await_change(const std::atomic<std::uint32_t>& value, std::uint32_t old) {
  for (int i = 0; i < kYieldsBeforeSleep && value.load() == old; ++i) std::this_thread::yield();
  value.wait(old);
}

}  // namespace

ThreadPool::ThreadPool(int threads) {
  for (int i = 1; i < threads; ++i) helpers_.emplace_back([this] { help(); });
}

ThreadPool::~ThreadPool() {
  task_ = nullptr;
  ++round_;
  round_.notify_all();
}

void ThreadPool::for_each(int count, const std::function<void(int)>& task) {
  if (count <= 1 || helpers_.empty()) {
    for (int i = 0; i < count; ++i) task(i);
    return;
  }
  task_ = &task;
  count_ = count;
  next_ = 0;
  busy_helpers_ = helpers_.size();
  ++round_;
  round_.notify_all();
  take_tasks();
  while (const std::uint32_t busy = busy_helpers_.load()) await_change(busy_helpers_, busy);
}

void ThreadPool::help() {
  for (std::uint32_t seen = 0;; ++seen) {
    await_change(round_, seen);
    if (task_ == nullptr) return;
    take_tasks();
    if (--busy_helpers_ == 0) busy_helpers_.notify_one();
  }
}

void ThreadPool::take_tasks() {
  for (int i = next_++; i < count_; i = next_++) (*task_)(i);
}

}  // namespace weft::cpu
