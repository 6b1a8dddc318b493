// A TCP client that sends whatever bytes a test gives it, and reads only when told to.
#pragma once

#include <fmt/core.h>
#include <netdb.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <memory>
#include <string>
#include <system_error>

namespace weft::test {

struct Reply {
  int status = 0;
  std::string head{};
  std::string body{};
};

inline std::string get(std::string_view path) {
  return fmt::format("GET {} HTTP/1.1\r\nHost: test\r\n\r\n", path);
}

inline std::string post_head(std::string_view path, std::size_t size, std::string_view more = "") {
  return fmt::format("POST {} HTTP/1.1\r\nContent-Length: {}\r\n{}\r\n", path, size, more);
}

inline std::string post(std::string_view path, const std::string& body) {
  return post_head(path, body.size()) + body;
}

class RawClient {
 public:
  explicit RawClient(int family = AF_INET) : socket_(socket(family, SOCK_STREAM, 0)) {
    const timeval patience{.tv_sec = 60};  // Only turns a hang into a failure.
    setsockopt(socket_, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    // So that the server soon notices when this client stops reading.
    const int buffer_bytes = 64 << 10;
    setsockopt(socket_, SOL_SOCKET, SO_RCVBUF, &buffer_bytes, sizeof buffer_bytes);
  }
  explicit RawClient(const std::string& address)
      : RawClient(address.starts_with('[') ? AF_INET6 : AF_INET) {
    connect_to(address);
  }
  RawClient(const RawClient&) = delete;
  ~RawClient() { close(socket_); }

  void connect_to(const std::string& address) const {
    const std::size_t colon = address.rfind(':');
    const std::size_t bracket = address.starts_with('[') ? 1 : 0;
    const std::string host = address.substr(bracket, colon - 2 * bracket);
    const addrinfo hints{.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM};
    addrinfo* found = nullptr;
    check(getaddrinfo(host.c_str(), &address[colon + 1], &hints, &found) == 0);
    const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);
    check(connect(socket_, found->ai_addr, found->ai_addrlen) == 0);
  }

  RawClient& send(std::string_view bytes) {
    check(::send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL) == std::ssize(bytes));
    return *this;
  }

  // Up to and with `end`.
  std::string read_through(std::string_view end) {
    while (held_.find(end) == std::string::npos) need_more();
    return take(held_.find(end) + end.size());
  }

  std::string read_until_closed() {
    while (receive()) {
    }
    return take(held_.size());
  }

  Reply read_head() {
    const std::string head = read_through("\r\n\r\n");
    return {.status = std::stoi(head.substr(head.find(' '))), .head = head};
  }

  // Empty for the last.
  std::string read_chunk() {
    std::string chunk = take(std::stoul(read_through("\r\n"), nullptr, 16));
    if (take(2) != "\r\n") throw std::runtime_error("a chunk is longer than it said");
    return chunk;
  }

  Reply read() {
    Reply reply = read_head();
    if (const auto length = reply.head.find("Content-Length:"); length != std::string::npos) {
      reply.body = take(std::stoul(reply.head.substr(reply.head.find(':', length) + 1)));
    } else {
      for (std::string chunk; !(chunk = read_chunk()).empty();) reply.body += chunk;
    }
    return reply;
  }

  Reply ask(std::string_view request) { return send(request).read(); }

 private:
  static void check(bool ok) {
    if (!ok) throw std::system_error(errno, std::generic_category());
  }

  bool receive() {
    char bytes[16 << 10];
    const ssize_t size = recv(socket_, bytes, sizeof bytes, 0);
    check(size >= 0);
    held_.append(bytes, size);
    return size > 0;
  }

  void need_more() {
    if (!receive()) throw std::runtime_error("the server closed the connection after: " + held_);
  }

  std::string take(std::size_t size) {
    while (held_.size() < size) need_more();
    std::string bytes = held_.substr(0, size);
    held_.erase(0, size);
    return bytes;
  }

  int socket_;
  std::string held_;
};

}  // namespace weft::test
