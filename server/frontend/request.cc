#include "weft/server/frontend/request.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>

#include "weft/server/frontend/limits.h"
#include "weft/server/frontend/validate.h"

namespace weft {

std::size_t Chat::bytes() const {
  std::size_t total = messages_json.size() + template_kwargs_json.size();
  for (const Tool& tool : tools) {
    total +=
        sizeof(Tool) + tool.name.size() + tool.description.size() + tool.parameters_json.size();
  }
  for (const std::string& name : tool_choice.names) total += sizeof(std::string) + name.size();
  return total;
}

std::string request_id(std::string_view offered) {
  // Nothing that could forge a field of the log or a header.
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || std::string_view("-_.:").find(letter) != std::string::npos;
  };
  if (!offered.empty() && offered.size() <= kMaxRequestIdBytes &&
      std::ranges::all_of(offered, is_plain)) {
    return std::string(offered);
  }
  return fmt::format("{:016x}{:016x}", random_bits(), random_bits());
}

RequestError RequestError::from(const std::exception& error) {
  const bool invalid = dynamic_cast<const std::invalid_argument*>(&error) != nullptr;
  const auto* named = dynamic_cast<const InvalidField*>(&error);
  return {invalid ? Kind::kInvalid : Kind::kInternal, error.what(), named ? named->field() : ""};
}

}  // namespace weft
