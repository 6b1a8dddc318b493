#include "json_mutator.h"

#include <nlohmann/json.hpp>

#include <iterator>
#include <random>
#include <vector>

namespace weft::fuzz {
namespace {

using Json = nlohmann::json;

const Json& edge_values() {
  static const Json values = Json::parse(R"([
      null, true, false, "", [], {}, 0, 1, -1, 2, 255, 65536, 4194303, 2147483647, 2147483648,
      -2147483649, 4294967296, 9223372036854775807, -9223372036854775808, 18446744073709551615,
      0.5, -0.0, 1e-320, 1e-40, 1e39, 1e308, -1e308])");
  return values;
}

std::vector<Json*> values_in(Json& root) {
  std::vector<Json*> values{&root};
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (!values[i]->is_structured()) continue;
    for (Json& member : *values[i]) values.push_back(&member);
  }
  return values;
}

}  // namespace

std::optional<std::string> mutate_json(std::string_view text, unsigned seed,
                                       void (*mutate_bytes)(std::string&)) {
  Json root = Json::parse(text, nullptr, false);
  if (root.is_discarded()) return std::nullopt;
  std::minstd_rand random(seed);
  const auto any_of = [&](auto& all) { return std::next(all.begin(), random() % all.size()); };
  const std::vector<Json*> values = values_in(root);
  Json& value = **any_of(values);

  if (random() % 4 == 0 || (value.is_structured() && value.empty())) {
    value = random() % 2 == 0 ? *any_of(edge_values()) : **any_of(values);
  } else if (value.is_string()) {
    mutate_bytes(value.get_ref<std::string&>());
  } else if (value.is_boolean()) {
    value = !value.get<bool>();
  } else if (!value.is_structured()) {
    value = random() % 2 == 0 ? *any_of(edge_values()) : Json(random() % 50);
  } else if (random() % 3 == 0) {
    value.erase(any_of(value));
  } else if (value.is_array()) {
    const Json item = *any_of(value);
    value.insert(any_of(value), random() % 4 == 0 ? 40 : 1, item);
  } else {
    const auto member = any_of(value);
    std::string key = member.key();
    mutate_bytes(key);
    value[key] = Json(*member);
  }
  return root.dump(-1, ' ', false, Json::error_handler_t::ignore);
}

}  // namespace weft::fuzz
