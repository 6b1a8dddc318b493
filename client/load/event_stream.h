// Finds the data of server-sent events in a body that comes in pieces of any size.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace weft::load {

class EventStream {
 public:
  // The events that these bytes complete. Throws std::runtime_error for one of many megabytes.
  std::vector<std::string> add(std::string_view bytes);

 private:
  void end_line(std::vector<std::string>& events);

  std::string line_;
  std::optional<std::string> data_;
  bool after_carriage_return_ = false;
};

}  // namespace weft::load
