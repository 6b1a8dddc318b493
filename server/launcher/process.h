// A child process that cannot outlive its owner.
#pragma once

#include <unistd.h>

#include <chrono>
#include <filesystem>
#include <functional>
#include <future>
#include <optional>
#include <string>
#include <vector>

namespace weft {

struct Program {
  std::filesystem::path path;
  std::vector<std::string> arguments{};
  std::vector<std::string> environment{};  // NAME=VALUE, over this process's own.
};

// Replaces this process, or throws.
[[noreturn]] void become(const Program& program);

// Returns the program's standard output. Throws if it fails.
std::string output_of(const Program& program);

class Process {
 public:
  // The kernel kills the child when the calling thread ends, so that thread must outlive this
  // object. `on_end` runs on another. The child's standard output goes to `output`.
  explicit Process(
      const Program& program, std::function<void()> on_end = [] {}, int output = STDERR_FILENO);
  // Kills the child if it still runs.
  ~Process();

  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;

  // How it ended, such as "exited with status 1", or nothing if it still runs at the deadline.
  std::optional<std::string> wait_until(std::chrono::steady_clock::time_point deadline) const;

 private:
  pid_t pid_;
  std::shared_future<std::string> end_;
};

}  // namespace weft
