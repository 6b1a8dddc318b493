#include "weft/server/rpc/port.h"

#include <fmt/core.h>
#include <netdb.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <memory>
#include <stdexcept>

namespace weft {
namespace {

// Returns errno, or 0.
int try_bind(const addrinfo& address) {
  const int probe = socket(address.ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (probe < 0) return errno;
  // As gRPC does, so that the closed connections of an earlier server are no obstacle.
  const int on = 1;
  setsockopt(probe, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  const int error = bind(probe, address.ai_addr, address.ai_addrlen) == 0 ? 0 : errno;
  close(probe);
  return error;
}

}  // namespace

std::string join_host_port(const std::string& host, int port) {
  const bool is_ipv6 = host.find(':') != std::string::npos;
  return fmt::format("{}:{}", is_ipv6 ? "[" + host + "]" : host, port);
}

void check_can_listen(const std::string& host, int port) {
  const auto failure = [&](const char* cause, const char* flag) {
    return std::runtime_error(fmt::format("cannot listen on {}: {}\n  try another {}",
                                          join_host_port(host, port), cause, flag));
  };
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (const int error = getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &first)) {
    throw failure(gai_strerror(error), "--host");
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> addresses(first, freeaddrinfo);

  // An address of a family that this machine lacks may fail, as long as another works.
  bool any_works = false;
  int error = 0;
  for (const addrinfo* address = first; address != nullptr; address = address->ai_next) {
    error = try_bind(*address);
    if (error == EADDRINUSE) throw failure("the port is already in use", "--grpc-port");
    any_works |= error == 0;
  }
  if (!any_works) throw failure(std::strerror(error), "--host or --grpc-port");
}

}  // namespace weft
