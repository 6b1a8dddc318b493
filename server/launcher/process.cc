#include "weft/server/launcher/process.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <system_error>

namespace weft {
namespace {

constexpr int kCannotRun = 127;  // As in shells.
constexpr std::string_view kSuccess = "exited with status 0";
// Opening the driver can take many seconds on a machine with many idle GPUs.
constexpr std::chrono::seconds kOutputLimit{60};

[[noreturn]] void throw_errno(const std::string& what) {
  throw std::system_error(errno, std::generic_category(), what);
}

// The arguments of execve, made beforehand since a forked child may not allocate.
class Exec {
 public:
  explicit Exec(const Program& program) {
    arguments_.push_back(program.path.c_str());
    for (const std::string& argument : program.arguments) arguments_.push_back(argument.c_str());
    arguments_.push_back(nullptr);

    for (const std::string& variable : program.environment)
      environment_.push_back(variable.c_str());
    for (char** inherited = environ; *inherited != nullptr; ++inherited) {
      const std::string_view name(*inherited, std::strcspn(*inherited, "=") + 1);
      const auto overrides = [&](const std::string& ours) { return ours.starts_with(name); };
      if (std::ranges::none_of(program.environment, overrides)) environment_.push_back(*inherited);
    }
    environment_.push_back(nullptr);
  }

  // Returns only on failure.
  void run() const {
    execve(arguments_[0], const_cast<char**>(arguments_.data()),
           const_cast<char**>(environment_.data()));
  }

 private:
  std::vector<const char*> arguments_;
  std::vector<const char*> environment_;
};

pid_t spawn(const Program& program, int output) {
  const Exec exec(program);
  const pid_t parent = getpid();
  const pid_t child = fork();
  if (child < 0) throw_errno("cannot start " + program.path.string());
  if (child > 0) return child;

  prctl(PR_SET_PDEATHSIG, SIGKILL);
  // Out of the terminal's group, so that Ctrl-C reaches the parent alone and is no child's failure.
  setpgid(0, 0);
  dup2(output, STDOUT_FILENO);
  close_range(STDERR_FILENO + 1, ~0U, 0);
  if (getppid() == parent) exec.run();
  _exit(kCannotRun);
}

// Leaves the child unreaped, so that its id cannot pass to another process while it may be killed.
std::string await_end(pid_t pid) {
  siginfo_t info{};
  while (waitid(P_PID, pid, &info, WEXITED | WNOWAIT) != 0) {
    if (errno != EINTR) return "ended";
  }
  if (info.si_code == CLD_EXITED) return fmt::format("exited with status {}", info.si_status);
  return fmt::format("was killed by signal {} ({})", info.si_status, strsignal(info.si_status));
}

}  // namespace

void become(const Program& program) {
  Exec(program).run();
  throw_errno("cannot run " + program.path.string());
}

std::string output_of(const Program& program) {
  // A file, unlike a pipe, never makes the child wait for a reader.
  const std::unique_ptr<FILE, int (*)(FILE*)> file(fdopen(memfd_create("output", 0), "r"), fclose);
  if (!file) throw_errno("cannot capture the output of " + program.path.string());
  const Process process(program, [] {}, fileno(file.get()));
  const auto end = process.wait_until(std::chrono::steady_clock::now() + kOutputLimit);
  if (end != kSuccess) {
    throw std::runtime_error(fmt::format("{} {}", program.path.string(), end.value_or("hangs")));
  }
  std::string output(lseek(fileno(file.get()), 0, SEEK_END), '\0');
  if (pread(fileno(file.get()), output.data(), output.size(), 0) < 0) throw_errno("pread");
  return output;
}

Process::Process(const Program& program, std::function<void()> on_end, int output)
    : pid_(spawn(program, output)),
      end_(std::async(std::launch::async, [pid = pid_, on_end = std::move(on_end)] {
        std::string end = await_end(pid);
        on_end();
        return end;
      })) {}

Process::~Process() {
  if (!wait_until({})) kill(pid_, SIGKILL);
  end_.wait();
  waitpid(pid_, nullptr, 0);
}

std::optional<std::string> Process::wait_until(
    std::chrono::steady_clock::time_point deadline) const {
  if (end_.wait_until(deadline) != std::future_status::ready) return std::nullopt;
  return end_.get();
}

}  // namespace weft
