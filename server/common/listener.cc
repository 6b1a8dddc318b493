#include "weft/server/common/listener.h"

#include <fmt/core.h>
#include <netdb.h>
#include <netinet/in.h>
#include <spdlog/spdlog.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <memory>
#include <stdexcept>

namespace weft {
namespace {

// For the workers, the model's files and HTTP's spare connections.
constexpr rlim_t kOtherFiles = 512;

in_port_t& port_of(sockaddr& address) {
  if (address.sa_family == AF_INET6) return reinterpret_cast<sockaddr_in6&>(address).sin6_port;
  return reinterpret_cast<sockaddr_in&>(address).sin_port;
}

// Returns errno, or 0. Leaves the port that it got in the address.
int listen_at(addrinfo& address, std::vector<Listener>& sockets) {
  constexpr int kType = SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK;
  Listener listener(address.ai_family, socket(address.ai_family, kType, 0));
  const int descriptor = listener.descriptor();
  if (descriptor < 0) return errno;
  const int on = 1;
  const int off = 0;
  // The closed connections of an earlier server are no obstacle, and "::" takes IPv4 too.
  setsockopt(descriptor, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  if (listener.is_ipv6()) setsockopt(descriptor, IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof off);
  if (bind(descriptor, address.ai_addr, address.ai_addrlen) != 0 ||
      listen(descriptor, SOMAXCONN) != 0 ||
      getsockname(descriptor, address.ai_addr, &address.ai_addrlen) != 0) {
    return errno;
  }
  sockets.push_back(std::move(listener));
  return 0;
}

}  // namespace

Listener::~Listener() {
  if (descriptor_ >= 0) close(descriptor_);
}

bool Listener::is_ipv6() const {
  return family_ == AF_INET6;
}

Listeners listen_on(const std::string& host, int port, const std::string& port_flag) {
  const std::string name = host.find(':') == std::string::npos ? host : "[" + host + "]";
  const auto failure = [&](const char* cause, const std::string& flag) {
    return std::runtime_error(
        fmt::format("cannot listen on {}:{}: {}\n  try another {}", name, port, cause, flag));
  };
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (const int error = getaddrinfo(host.c_str(), nullptr, &hints, &first)) {
    throw failure(gai_strerror(error), "--host");
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> addresses(first, freeaddrinfo);

  // An address of a family that this machine lacks may fail, as long as another works.
  Listeners listeners;
  std::vector<std::string> seen;  // A hosts file may give an address twice.
  int bound_port = port;
  int error = 0;
  for (addrinfo* address = first; address != nullptr; address = address->ai_next) {
    std::string bytes(reinterpret_cast<const char*>(address->ai_addr), address->ai_addrlen);
    if (std::ranges::count(seen, bytes) > 0) continue;
    seen.push_back(std::move(bytes));
    port_of(*address->ai_addr) = htons(bound_port);
    error = listen_at(*address, listeners.sockets);
    if (error == EADDRINUSE) throw failure("the port is already in use", port_flag);
    bound_port = ntohs(port_of(*address->ai_addr));
  }
  if (listeners.sockets.empty()) throw failure(std::strerror(error), "--host or " + port_flag);
  listeners.address = fmt::format("{}:{}", name, bound_port);
  return listeners;
}

ConnectionLimits make_room_for_connections() {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  const rlimit raised{.rlim_cur = files.rlim_max, .rlim_max = files.rlim_max};
  if (setrlimit(RLIMIT_NOFILE, &raised) == 0) files = raised;

  const std::size_t room = files.rlim_cur - std::min(kOtherFiles, files.rlim_cur / 2);
  const ConnectionLimits wanted;
  const std::size_t total = wanted.http + wanted.grpc;
  if (room >= total) return wanted;
  const ConnectionLimits limits{wanted.http * room / total, wanted.grpc * room / total};
  spdlog::info("{} open files (ulimit -Hn) leave room for {} HTTP and {} gRPC connections",
               files.rlim_cur, limits.http, limits.grpc);
  return limits;
}

}  // namespace weft
