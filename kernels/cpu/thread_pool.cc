#include "weft/kernels/cpu/thread_pool.h"

#include <hwy/cache_control.h>

#include <chrono>

namespace weft::cpu {
namespace {

// Operators follow each other within tens of microseconds, less than a sleep and a wake-up take.
// Yielding instead would hand the core to any other process for a whole time slice.
constexpr std::chrono::microseconds kSpinTime{100};

void await_change(const std::atomic<int>& value, int old) {
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  while (value.load() == old && std::chrono::steady_clock::now() < deadline) hwy::Pause();
  value.wait(old);
}

}  // namespace

ThreadPool::ThreadPool(int threads) {
  try {
    for (int i = 1; i < threads; ++i) helpers_.emplace_back([this] { help(); });
  } catch (...) {
    dismiss();  // Those that did start are about to be joined.
    throw;
  }
}

ThreadPool::~ThreadPool() {
  dismiss();
}

void ThreadPool::dismiss() {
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
