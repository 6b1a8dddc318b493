// A model's call of a tool, whole or in stretches.
#pragma once

#include <string>
#include <utility>
#include <vector>

namespace weft {

// Only a call's first stretch has its id and name.
struct ToolCall {
  int index = 0;  // Among the calls of one answer.
  std::string id{};
  std::string name{};
  std::string arguments{};

  bool operator==(const ToolCall&) const = default;
};

inline void append_call(std::vector<ToolCall>& calls, ToolCall stretch) {
  if (calls.empty() || calls.back().index != stretch.index) {
    calls.push_back(std::move(stretch));
  } else {
    calls.back().arguments += stretch.arguments;
  }
}

}  // namespace weft
