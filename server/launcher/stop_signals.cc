#include "weft/server/launcher/stop_signals.h"

#include <semaphore.h>

#include <atomic>
#include <csignal>
#include <cstdlib>

namespace weft {
namespace {

// Posting one is among the few things that a signal handler may do.
sem_t signalled;
std::atomic_flag has_been_signalled;

// The default action would not do for the second: the first process of a container has none.
void on_signal(int signal) {
  constexpr int kSignalStatus = 128;  // As in shells.
  if (has_been_signalled.test_and_set()) std::_Exit(kSignalStatus + signal);
  sem_post(&signalled);
}

void set_handler(void (*handler)(int)) {
  struct sigaction action{};
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART;
  for (const int signal : {SIGINT, SIGTERM}) sigaction(signal, &action, nullptr);
}

}  // namespace

StopSignals::StopSignals() {
  sem_init(&signalled, 0, 0);
  waiter_ = std::jthread([this](const std::stop_token& dismissed) {
    while (sem_wait(&signalled) != 0) {
    }
    if (!dismissed.stop_requested()) source_.request_stop();
  });
  has_been_signalled.clear();
  set_handler(on_signal);
}

StopSignals::~StopSignals() {
  set_handler(SIG_DFL);
  waiter_.request_stop();
  sem_post(&signalled);
}

}  // namespace weft
