// Listening sockets, and the file descriptors that their connections need.
#pragma once

#include <cstddef>
#include <string>
#include <utility>
#include <vector>

namespace weft {

class Listener {
 public:
  Listener(int family, int descriptor) : family_(family), descriptor_(descriptor) {}
  Listener(Listener&& other) noexcept : Listener(other.family_, other.release()) {}
  ~Listener();

  bool is_ipv6() const;
  int descriptor() const { return descriptor_; }
  int release() { return std::exchange(descriptor_, -1); }

 private:
  int family_;
  int descriptor_;
};

struct Listeners {
  std::vector<Listener> sockets{};  // One for each of the host's addresses.
  std::string address{};            // HOST:PORT.
};

// The sockets do not block. Port 0 picks a free one. Throws std::runtime_error, which names --host
// or `port_flag` as the one to change.
Listeners listen_on(const std::string& host, int port, const std::string& port_flag);

struct ConnectionLimits {
  std::size_t http = 16384;
  std::size_t grpc = 8192;
};

// Raises the limit on open files as far as the system allows, and lowers the limits on connections
// until they fit beside the process's other files.
ConnectionLimits make_room_for_connections();

}  // namespace weft
