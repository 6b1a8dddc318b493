// Reads the lines of standard input. Unlike with std::getline, another thread can end the wait.
#pragma once

#include <optional>
#include <stop_token>
#include <string>

namespace weft {

class LineReader {
 public:
  explicit LineReader(std::stop_token stop);

  // Without its line end. Nothing at the end of the input, or after a stop request. Throws
  // std::runtime_error.
  std::optional<std::string> next();

 private:
  // Adds what comes within a moment to `unread_`.
  void receive();

  std::stop_token stop_;
  std::string unread_;
  bool ended_;
};

}  // namespace weft
