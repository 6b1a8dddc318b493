#include "weft/engine/text/generation_defaults.h"

#include <fmt/core.h>

#include <limits>
#include <stdexcept>
#include <string_view>

#include "weft/engine/text/json_file.h"

namespace weft {
namespace {

using Json = nlohmann::json;

template <typename T>
T read_number(const Json& json, std::string_view key, T low,
              T high = std::numeric_limits<T>::max()) {
  if (!json.is_number() || (std::numeric_limits<T>::is_integer && !json.is_number_integer())) {
    throw std::runtime_error(fmt::format(
        "{} must be {}", key, std::numeric_limits<T>::is_integer ? "an integer" : "a number"));
  }
  const auto value = json.get<double>();
  if (value < low || value > high) {
    throw std::runtime_error(fmt::format("{} is {}, which is out of range", key, value));
  }
  return static_cast<T>(value);
}

GenerationDefaults read_defaults(const Json& root) {
  GenerationDefaults defaults;
  if (const Json* eos = find_member(root, "eos_token_id")) {
    // Iterating over a single number yields that number.
    for (const Json& id : *eos)
      defaults.eos_token_ids.push_back(read_number(id, "eos_token_id", 0));
  }
  if (const Json* json = find_member(root, "temperature")) {
    defaults.temperature = read_number(*json, "temperature", 0.0F);
  }
  if (const Json* json = find_member(root, "top_k")) {
    defaults.top_k = read_number(*json, "top_k", -1);
  }
  if (const Json* json = find_member(root, "top_p")) {
    defaults.top_p = read_number(*json, "top_p", std::numeric_limits<float>::min(), 1.0F);
  }
  return defaults;
}

}  // namespace

GenerationDefaults read_generation_defaults(const std::filesystem::path& folder) {
  const std::filesystem::path own = folder / "generation_config.json";
  return interpret_json_file(std::filesystem::exists(own) ? own : folder / "config.json",
                             read_defaults);
}

}  // namespace weft
