#include "loopback_server.h"

#include <fmt/core.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <sstream>
#include <stdexcept>
#include <utility>

namespace weft::test {
namespace {

HttpCall read_call(int connection) {
  std::string head;
  for (char byte = 0; !head.ends_with("\r\n\r\n") && read(connection, &byte, 1) == 1;) head += byte;
  const auto value_after = [&](const std::string& label) {
    const size_t at = head.find(label);
    if (at == std::string::npos) return std::string();
    return head.substr(at + label.size(), head.find('\r', at) - at - label.size());
  };
  HttpCall call{.authorization = value_after("Authorization: ")};
  std::istringstream(head) >> call.method >> call.path;
  std::istringstream(value_after("Range: bytes=")) >> call.from_byte;
  return call;
}

}  // namespace

LoopbackServer::LoopbackServer(Handler handler)
    : handler_(std::move(handler)), listener_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  if (bind(listener_, generic, size) != 0 || listen(listener_, SOMAXCONN) != 0 ||
      getsockname(listener_, generic, &size) != 0) {
    throw std::runtime_error("cannot listen on 127.0.0.1");
  }
  url_ = fmt::format("http://127.0.0.1:{}", ntohs(address.sin_port));
  thread_ = std::thread([this] {
    for (int connection = 0; (connection = accept(listener_, nullptr, nullptr)) >= 0;) {
      answer(connection);
      close(connection);
    }
  });
}

LoopbackServer::~LoopbackServer() {
  shutdown(listener_, SHUT_RDWR);
  thread_.join();
  close(listener_);
}

std::vector<HttpCall> LoopbackServer::take_calls() {
  const std::lock_guard lock(mutex_);
  return std::exchange(calls_, {});
}

void LoopbackServer::between_calls(const std::function<void()>& action) {
  const std::lock_guard lock(mutex_);
  action();
}

void LoopbackServer::answer(int connection) {
  const HttpCall call = read_call(connection);
  HttpReply reply;
  between_calls([&] {
    calls_.push_back(call);
    reply = handler_(call);
  });
  std::string bytes =
      fmt::format("HTTP/1.1 {} Reply\r\nConnection: close\r\nContent-Length: {}\r\n", reply.status,
                  reply.body.size());
  for (const std::string& header : reply.headers) bytes += header + "\r\n";
  bytes += "\r\n";
  if (call.method != "HEAD") bytes += reply.body.substr(0, reply.cut_after);
  send(connection, bytes.data(), bytes.size(), MSG_NOSIGNAL);
}

}  // namespace weft::test
