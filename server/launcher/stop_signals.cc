#include "weft/server/launcher/stop_signals.h"

#include <semaphore.h>

#include <csignal>

namespace weft {
namespace {

// Posting one is among the few things that a signal handler may do.
sem_t signalled;

void set_handler(void (*handler)(int)) {
  struct sigaction action{};
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART | SA_RESETHAND;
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
  set_handler([](int /*signal*/) { sem_post(&signalled); });
}

StopSignals::~StopSignals() {
  set_handler(SIG_DFL);
  waiter_.request_stop();
  sem_post(&signalled);
}

}  // namespace weft
