#include "weft/engine/backend/cpu/cpu_stream.h"

#include <cstring>
#include <utility>

#include "weft/kernels/cpu/ops.h"

namespace weft::cpu {

void CpuEvent::synchronize() {
  if (point_.valid()) point_.get();
}

double CpuEvent::seconds_since(Event& earlier) {
  const Clock::duration between = point_.get() - static_cast<CpuEvent&>(earlier).point_.get();
  return std::chrono::duration<double>(between).count();
}

CpuStream::CpuStream(int threads, std::function<void()> before_task)
    : pool_(threads), before_task_(std::move(before_task)), thread_([this] { serve(); }) {}

CpuStream::~CpuStream() {
  push(nullptr);
}

void CpuStream::submit(std::function<void()> task) {
  push([this, task = std::move(task)] {
    if (failure_) return;
    try {
      before_task_();
      task();
    } catch (...) {
      failure_ = std::current_exception();
    }
  });
}

void CpuStream::enqueue(const Op& op) {
  submit([this, op] { std::visit([this](const auto& arguments) { run(arguments, pool_); }, op); });
}

void CpuStream::copy(void* to, const void* from, std::size_t bytes) {
  if (bytes > 0) submit([=] { std::memcpy(to, from, bytes); });
}

void CpuStream::record(Event& event) {
  auto reached = std::make_shared<std::promise<CpuEvent::Clock::time_point>>();
  static_cast<CpuEvent&>(event).point_ = reached->get_future().share();
  push([this, reached] {
    failure_ ? reached->set_exception(failure_) : reached->set_value(CpuEvent::Clock::now());
  });
}

void CpuStream::wait(Event& event) {
  submit([now = static_cast<CpuEvent&>(event)]() mutable { now.synchronize(); });
}

void CpuStream::synchronize() {
  CpuEvent end;
  record(end);
  end.synchronize();
}

void CpuStream::push(std::function<void()> entry) {
  {
    const std::scoped_lock lock(mutex_);
    queue_.push_back(std::move(entry));
  }
  pushed_.notify_one();
}

void CpuStream::serve() {
  while (true) {
    std::deque<std::function<void()>> entries;
    {
      std::unique_lock lock(mutex_);
      pushed_.wait(lock, [this] { return !queue_.empty(); });
      entries.swap(queue_);
    }
    for (const auto& entry : entries) {
      if (!entry) return;
      entry();
    }
  }
}

}  // namespace weft::cpu
