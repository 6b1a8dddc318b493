#include "weft/server/launcher/process.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <spdlog/spdlog.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <algorithm>
#include <cerrno>
#include <condition_variable>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <mutex>
#include <system_error>
#include <thread>

namespace weft {
namespace {

constexpr int kCannotRun = 127;  // As in shells.
// Giving back the memory of a GPU takes seconds.
constexpr std::chrono::seconds kKillLimit{30};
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

// Returns -1 on failure.
pid_t spawn(const Program& program, int output, int socket) {
  const Exec exec(program);
  const pid_t parent = getpid();
  const pid_t child = fork();
  if (child != 0) return child;

  prctl(PR_SET_PDEATHSIG, SIGKILL);
  // Out of the terminal's group, so that Ctrl-C reaches the parent alone and is no child's failure.
  setpgid(0, 0);
  dup2(output, STDOUT_FILENO);
  dup2(socket, kParentSocket);
  fcntl(kParentSocket, F_SETFD, 0);  // In case it was there already.
  close_range(kParentSocket + 1, ~0U, 0);
  if (getppid() == parent) exec.run();
  _exit(kCannotRun);
}

// Leaves the child unreaped, so that its id cannot pass to another process while it may be killed.
Exit await_exit(pid_t pid) {
  siginfo_t info{};
  while (waitid(P_PID, pid, &info, WEXITED | WNOWAIT) != 0) {
    if (errno != EINTR) return {.text = "ended"};
  }
  if (info.si_code == CLD_EXITED) {
    return {info.si_status, fmt::format("exited with status {}", info.si_status)};
  }
  return {.text = fmt::format("was killed by signal {} ({})", info.si_status,
                              strsignal(info.si_status))};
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
  const Process process(program, {.output = fileno(file.get())});
  const Exit exit = process.wait_for(kOutputLimit).value_or(Exit{.text = "hangs"});
  if (exit.status != 0) {
    throw std::runtime_error(fmt::format("{} {}", program.path.string(), exit.text));
  }
  std::string output(lseek(fileno(file.get()), 0, SEEK_END), '\0');
  if (pread(fileno(file.get()), output.data(), output.size(), 0) < 0) throw_errno("pread");
  return output;
}

// Shared with a thread that waits for the child, however long that takes. The later of the two
// reaps it.
struct Process::Watch {
  Watch(pid_t child, std::function<void()> callback) : pid(child), on_exit(std::move(callback)) {}
  ~Watch() { waitpid(pid, nullptr, WNOHANG); }

  const pid_t pid;
  std::mutex callback_mutex;
  std::function<void()> on_exit;
  std::mutex mutex;
  std::condition_variable changed;
  std::optional<Exit> exit;
};

Process::Process(const Program& program, ProcessOptions options) {
  int sockets[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, sockets) != 0) {
    throw_errno("cannot start " + program.path.string());
  }
  pid_ = spawn(program, options.output, sockets[1]);
  close(sockets[1]);
  socket_ = sockets[0];
  if (pid_ < 0) {
    close(socket_);
    throw_errno("cannot start " + program.path.string());
  }
  watch_ = std::make_shared<Watch>(pid_, std::move(options.on_exit));
  std::thread([watch = watch_] {
    const Exit exit = await_exit(watch->pid);
    {
      const std::lock_guard lock(watch->mutex);
      watch->exit = exit;
    }
    watch->changed.notify_all();
    const std::lock_guard lock(watch->callback_mutex);
    if (watch->on_exit) watch->on_exit();
  }).detach();
}

Process::~Process() {
  {
    const std::lock_guard lock(watch_->callback_mutex);
    watch_->on_exit = nullptr;
  }
  kill();
  if (socket_ >= 0) close(socket_);
  if (!wait_for(kKillLimit)) spdlog::warn("process {} does not end, though it was killed", pid_);
}

void Process::kill() const {
  ::kill(pid_, SIGKILL);
}

std::optional<Exit> Process::wait_for(std::chrono::milliseconds time) const {
  std::unique_lock lock(watch_->mutex);
  watch_->changed.wait_for(lock, time, [this] { return watch_->exit.has_value(); });
  return watch_->exit;
}

}  // namespace weft
