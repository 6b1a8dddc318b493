#include "weft/server/launcher/supervisor.h"

#include <spdlog/spdlog.h>
#include <sys/socket.h>

#include <algorithm>
#include <deque>
#include <thread>

namespace weft {
namespace {

// All is counted in these, not by the clock, so a pause of the whole container kills nobody.
constexpr std::chrono::milliseconds kTick{100};
constexpr std::chrono::milliseconds kSignPeriod{500};
constexpr std::chrono::seconds kAfterFailure{1};
constexpr std::chrono::seconds kAfterRefusal{10};

class Child {
 public:
  Child(const Program& program, std::chrono::duration<double> timeout)
      : program_(program), timeout_(timeout) {}

  bool is_refused() const { return is_refused_; }

  void tick() {
    if (!process_) {
      pause_ -= kTick;
      if (pause_.count() > 0) return;
      process_.emplace(program_);
      age_ = silence_ = {};
    }
    if (const std::optional<Exit> exit = process_->wait_for({})) return bury(*exit);
    age_ += kTick;
    // By now it would have been refused again.
    if (age_ > kAfterRefusal) is_refused_ = false;
    char signs[64];
    silence_ = recv(process_->socket(), signs, sizeof signs, 0) > 0 ? kTick : silence_ + kTick;
    if (silence_ <= timeout_) return;
    spdlog::warn("process {} gave no sign of life for {:g} s", process_->pid(), timeout_.count());
    process_->kill();
    silence_ = {};
  }

 private:
  void bury(const Exit& exit) {
    if (!exit.status) spdlog::warn("process {} {}", process_->pid(), exit.text);
    const bool was_turned_away = exit.status == kRefusedStatus || exit.status == kUnreadyStatus;
    is_refused_ = exit.status == kRefusedStatus || (was_turned_away && !has_worked_);
    has_worked_ |= !was_turned_away;
    pause_ = exit.status == 0 ? kTick : was_turned_away ? kAfterRefusal : kAfterFailure;
    process_.reset();
  }

  const Program& program_;
  const std::chrono::duration<double> timeout_;
  std::optional<Process> process_;
  std::chrono::milliseconds age_{};
  std::chrono::milliseconds silence_{};
  std::chrono::milliseconds pause_{};  // Until the next start.
  bool is_refused_ = false;
  bool has_worked_ = false;
};

}  // namespace

bool supervise(const std::vector<Program>& programs, std::chrono::duration<double> timeout,
               const std::stop_token& stopped) {
  std::deque<Child> children;
  for (const Program& program : programs) children.emplace_back(program, timeout);
  for (; !stopped.stop_requested(); std::this_thread::sleep_for(kTick)) {
    for (Child& child : children) child.tick();
    if (std::ranges::all_of(children, &Child::is_refused)) return false;
  }
  return true;
}

void show_life() {
  std::thread([] {
    for (;; std::this_thread::sleep_for(kSignPeriod)) send(kParentSocket, ".", 1, MSG_NOSIGNAL);
  }).detach();
}

}  // namespace weft
