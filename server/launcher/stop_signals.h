// Turns SIGINT and SIGTERM into a stop request. A second one of either ends the process at once.
#pragma once

#include <stop_token>
#include <thread>

namespace weft {

// One at a time. Stop callbacks run on a thread of their own, so they may do anything.
class StopSignals {
 public:
  StopSignals();
  ~StopSignals();

  std::stop_token token() const { return source_.get_token(); }

 private:
  std::stop_source source_;
  std::jthread waiter_;
};

}  // namespace weft
