#include "weft/kernels/cpu/thread_pool.h"

namespace weft::cpu {
namespace {

// Operators follow each other within microseconds, less than a sleep and a wake-up take. Yielding
// rather than spinning keeps this cheap when ranks outnumber cores.
constexpr int kYieldsBeforeSleep = 200;

void await_change(const std::atomic<int>& value, int old) {
  for (int i = 0; i < kYieldsBeforeSleep && value.load() == old; ++i) std::this_thread::yield();
  value.wait(old);
}

}  // namespace

ThreadPool::ThreadPool(int threads) {
  for (int i = 1; i < threads; ++i) helpers_.emplace_back([this] { help(); });
}

ThreadPool::~ThreadPool() {
  unclaimed_ = kDismissed;
  unclaimed_.notify_all();
}

void ThreadPool::for_each(int count, const std::function<void(int)>& task) {
  if (count <= 1 || helpers_.empty()) {
    for (int i = 0; i < count; ++i) task(i);
    return;
  }
  task_ = &task;
  count_ = count;
  unfinished_ = count;
  unclaimed_ = count;
  unclaimed_.notify_all();
  take_tasks();
  while (const int left = unfinished_.load()) await_change(unfinished_, left);
}

void ThreadPool::help() {
  while (unclaimed_ != kDismissed) {
    take_tasks();
    await_change(unclaimed_, 0);
  }
}

void ThreadPool::take_tasks() {
  for (int left = unclaimed_; left > 0;) {
    if (!unclaimed_.compare_exchange_weak(left, left - 1)) continue;
    (*task_)(count_ - left);
    if (--unfinished_ == 0) unfinished_.notify_one();
    left = unclaimed_;
  }
}

}  // namespace weft::cpu
