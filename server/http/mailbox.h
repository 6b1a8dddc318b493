// Carries tasks from other threads to an event loop, a few at each of the loop's turns. However
// many streams have a token to send, the loop therefore soon looks at its sockets again.
#pragma once

#include <deque>
#include <functional>
#include <mutex>
#include <thread>

namespace weft::http {

class Mailbox {
 public:
  using Task = std::function<void()>;

  // `schedule` has the loop run a task at its next turn.
  explicit Mailbox(std::function<void(Task)> schedule) : schedule_(std::move(schedule)) {}

  // The loop's thread calls these two, before its first turn and after its last.
  void open();
  void close();

  // On the loop's own thread the task runs at once. After close() it is dropped.
  void post(Task task);

 private:
  void run_some();

  std::function<void(Task)> schedule_;
  std::mutex mutex_;
  std::deque<Task> tasks_;
  std::thread::id loop_;
  bool scheduled_ = false;
  bool closed_ = false;
};

}  // namespace weft::http
