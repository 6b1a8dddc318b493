#include "weft/client/commands/line_reader.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <cerrno>
#include <stdexcept>
#include <system_error>
#include <utility>

namespace weft {
namespace {

constexpr int kStopCheckMs = 100;
// No server takes a request so large.
constexpr size_t kMaxLineMiB = 16;

// If it was closed at the start, a library has since taken its number for a file of its own. An
// inherited descriptor is never marked close-on-exec.
bool has_input() {
  return fcntl(STDIN_FILENO, F_GETFD) == 0;
}

}  // namespace

LineReader::LineReader(std::stop_token stop) : stop_(std::move(stop)), ended_(!has_input()) {}

std::optional<std::string> LineReader::next() {
  while (!stop_.stop_requested()) {
    const size_t end = unread_.find('\n');
    if (end == std::string::npos && !ended_) {
      receive();
      continue;
    }
    if (unread_.empty()) break;
    std::string line = unread_.substr(0, end);
    unread_.erase(0, line.size() + 1);
    if (line.ends_with('\r')) line.pop_back();
    return line;
  }
  return std::nullopt;
}

void LineReader::receive() {
  if (unread_.size() > kMaxLineMiB << 20) {
    throw std::runtime_error("a line of the input is longer than " + std::to_string(kMaxLineMiB) +
                             " MiB");
  }
  pollfd readable{.fd = STDIN_FILENO, .events = POLLIN, .revents = 0};
  if (poll(&readable, 1, kStopCheckMs) <= 0) return;
  char bytes[1 << 16];
  const ssize_t count = read(STDIN_FILENO, bytes, sizeof bytes);
  if (count < 0 && errno != EINTR && errno != EAGAIN) {
    throw std::system_error(errno, std::generic_category(), "cannot read the input");
  }
  if (count > 0) unread_.append(bytes, count);
  ended_ = count == 0;
}

}  // namespace weft
