// How the parts of the interpreter fail. Template adds the line and hands the message on.
#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string>
#include <string_view>

namespace weft::jinja {

class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Out of line, so that the recursive functions that may fail keep small stack frames.
template <typename... Args>
[[noreturn, gnu::noinline]] void fail(fmt::format_string<const Args&...> format,
                                      const Args&... args) {
  throw Error(fmt::format(format, args...));
}

// For errors found before rendering, where the line is at hand.
[[noreturn]] inline void fail_at(int line, std::string_view message) {
  throw std::invalid_argument(fmt::format("line {}: {}", line, message));
}

}  // namespace weft::jinja
