#include "weft/engine/text/jinja/arguments.h"

#include <algorithm>

#include "weft/engine/text/jinja/error.h"

namespace weft::jinja {

void Arguments::bind_into(std::span<const std::string_view> parameters,
                          std::span<Value> values) const {
  if (positional.size() > parameters.size()) {
    fail("expected at most {} arguments, but got {}", parameters.size(), positional.size());
  }
  std::ranges::copy(positional, values.begin());
  for (size_t i = 0; i < named.size(); i += 2) {
    const std::string_view name = named[i].as_string();
    const size_t index = std::ranges::find(parameters, name) - parameters.begin();
    if (index == parameters.size()) fail("the argument '{}' is not supported here", name);
    // This also bounds the loop, which `map` runs for each item at the price of one step.
    bool repeated = index < positional.size();
    for (size_t j = 0; j < i; j += 2) repeated |= named[j].as_string() == name;
    if (repeated) fail("the argument '{}' is given twice", name);
    values[index] = named[i + 1];
  }
}

}  // namespace weft::jinja
