// The arguments of a call, and how they meet its parameters.
#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <string_view>

#include "weft/engine/text/jinja/value.h"

namespace weft::jinja {

struct Arguments {
  Items positional{};
  Items named{};  // Names and values alternate, as in a dict.

  // The value of each parameter, undefined if it was left out. Throws Error for an argument that
  // has no parameter.
  template <typename... Names>
  std::array<Value, sizeof...(Names)> bind(Names... names) const {
    const std::array<std::string_view, sizeof...(Names)> parameters{names...};
    std::array<Value, sizeof...(Names)> values{};
    bind_into(parameters, values);
    return values;
  }

 private:
  void bind_into(std::span<const std::string_view> parameters, std::span<Value> values) const;
};

}  // namespace weft::jinja
