#include "weft/server/rpc/acceptor.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <spdlog/spdlog.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <utility>

namespace weft {
namespace {

constexpr std::chrono::milliseconds kRetry{50};

// 0 for a descriptor that is closed.
ino_t inode_of(int descriptor) {
  struct stat file{};
  return fstat(descriptor, &file) == 0 ? file.st_ino : 0;
}

}  // namespace

Acceptor::Acceptor(std::vector<Listener> listeners, std::size_t limit,
                   std::function<void(int)> adopt)
    : listeners_(std::move(listeners)),
      limit_(limit),
      adopt_(std::move(adopt)),
      thread_([this](const std::stop_token& stopped) { run(stopped); }) {
  pthread_setname_np(thread_.native_handle(), "weft-accept");
}

Acceptor::~Acceptor() {
  thread_.request_stop();
  for (const Listener& listener : listeners_) shutdown(listener.descriptor(), SHUT_RDWR);
}

void Acceptor::run(const std::stop_token& stopped) {
  std::vector<pollfd> waits;
  waits.reserve(listeners_.size());
  for (const Listener& listener : listeners_) waits.push_back({listener.descriptor(), POLLIN, 0});
  while (!stopped.stop_requested()) {
    if (poll(waits.data(), waits.size(), -1) < 0) std::this_thread::sleep_for(kRetry);
    for (const Listener& listener : listeners_) accept_from(listener);
  }
}

void Acceptor::accept_from(const Listener& listener) {
  const int socket = accept4(listener.descriptor(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK);
  if (socket < 0) {
    if (errno != EMFILE && errno != ENFILE && errno != ENOBUFS && errno != ENOMEM) return;
    // The client stays in the kernel's queue meanwhile.
    warn_once(std::strerror(errno));
    return std::this_thread::sleep_for(kRetry);
  }
  if (!has_room()) {
    close(socket);
    return warn_once(fmt::format("the limit of {} is reached", limit_));
  }
  has_warned_ = false;
  const int on = 1;
  setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  adopted_[socket] = inode_of(socket);
  adopt_(socket);
}

// gRPC does not tell when it closes a socket, but the descriptor then names another file or none.
bool Acceptor::has_room() {
  if (adopted_.size() < limit_) return true;
  std::erase_if(adopted_, [](const auto& one) { return inode_of(one.first) != one.second; });
  return adopted_.size() < limit_;
}

void Acceptor::warn_once(const std::string& problem) {
  if (std::exchange(has_warned_, true)) return;
  spdlog::warn("cannot accept gRPC connections for now: {}", problem);
}

}  // namespace weft
