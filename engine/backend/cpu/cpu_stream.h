// Streams and events on the CPU.
#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <future>
#include <mutex>
#include <thread>

#include "weft/engine/backend/device.h"
#include "weft/kernels/cpu/thread_pool.h"

namespace weft::cpu {

class CpuEvent final : public Event {
 public:
  void synchronize() override;
  double seconds_since(Event& earlier) override;

 private:
  friend class CpuStream;
  using Clock = std::chrono::steady_clock;
  std::shared_future<Clock::time_point> point_;
};

// As on a GPU, a failure is sticky: later work is skipped, and every later event reports it.
class CpuStream final : public Stream {
 public:
  CpuStream(int threads, std::function<void()> before_task);
  // Finishes the queued work.
  ~CpuStream() override;

  void submit(std::function<void()> task);

  void copy(void* to, const void* from, std::size_t bytes) override;
  void record(Event& event) override;
  void wait(Event& event) override;
  void synchronize() override;

 private:
  void enqueue(const Op& op) override;
  void push(std::function<void()> entry);
  void serve();

  ThreadPool pool_;
  std::function<void()> before_task_;
  std::exception_ptr failure_;  // Belongs to the stream's thread.

  std::mutex mutex_;
  std::condition_variable pushed_;
  std::deque<std::function<void()>> queue_;  // An empty entry ends the thread.
  std::jthread thread_;
};

}  // namespace weft::cpu
