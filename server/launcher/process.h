// A child process that cannot outlive its owner.
#pragma once

#include <unistd.h>

#include <chrono>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace weft {

// Where a child has the socket of its Process.
inline constexpr int kParentSocket = 3;

struct Program {
  std::filesystem::path path;
  std::vector<std::string> arguments{};
  std::vector<std::string> environment{};  // NAME=VALUE, over this process's own.
};

// Replaces this process, or throws.
[[noreturn]] void become(const Program& program);

// Returns the program's standard output. Throws if it fails.
std::string output_of(const Program& program);

struct Exit {
  std::optional<int> status{};  // Empty after a signal.
  std::string text{};           // Such as "exited with status 1".
};

struct ProcessOptions {
  std::function<void()> on_exit{};  // Runs on another thread.
  int output = STDERR_FILENO;       // Where the child's standard output goes.
};

class Process {
 public:
  // The kernel kills the child when the calling thread ends, so that thread must outlive this
  // object.
  explicit Process(const Program& program, ProcessOptions options = {});
  // Kills the child if it still runs. Gives up on one that is stuck in a driver.
  ~Process();

  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;

  pid_t pid() const { return pid_; }
  // A connection with the child, which does not block.
  int socket() const { return socket_; }
  int take_socket() { return std::exchange(socket_, -1); }
  void kill() const;
  // Nothing if it still runs after so long.
  std::optional<Exit> wait_for(std::chrono::milliseconds time) const;

 private:
  struct Watch;

  pid_t pid_ = 0;
  int socket_ = -1;
  std::shared_ptr<Watch> watch_;
};

}  // namespace weft
