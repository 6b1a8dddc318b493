// One thread that runs tasks at set times.
#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <thread>
#include <utility>

namespace weft {

class Alarms {
 public:
  using Clock = std::chrono::steady_clock;
  using Id = std::pair<Clock::time_point, std::uint64_t>;

  Alarms();
  ~Alarms() { close(); }

  // The task must not throw or block.
  Id set(Clock::time_point time, std::function<void()> task);
  // Does not wait for a task that has begun.
  void cancel(const Id& id);
  // Ends the thread. No task runs after this.
  void close();

 private:
  std::function<void()> next(const std::stop_token& closed);

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::map<Id, std::function<void()>> tasks_;
  std::uint64_t count_ = 0;
  std::jthread thread_;
};

}  // namespace weft
