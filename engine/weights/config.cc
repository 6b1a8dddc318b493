#include "weft/engine/weights/config.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "weft/engine/weights/mapped_file.h"

namespace weft {
namespace {

using nlohmann::json;

template <typename T>
struct Kind;

template <>
struct Kind<bool> {
  static constexpr std::string_view kName = "true or false";
  static bool matches(const json& value) { return value.is_boolean(); }
};

template <std::integral T>
struct Kind<T> {
  static constexpr std::string_view kName = "a whole number within range";
  static bool matches(const json& value) {
    if (value.is_number_unsigned()) return std::in_range<T>(value.get<std::uint64_t>());
    return value.is_number_integer() && std::in_range<T>(value.get<std::int64_t>());
  }
};

template <>
struct Kind<double> {
  static constexpr std::string_view kName = "a number";
  static bool matches(const json& value) { return value.is_number(); }
};

template <>
struct Kind<std::string> {
  static constexpr std::string_view kName = "a string";
  static bool matches(const json& value) { return value.is_string(); }
};

template <typename T>
struct Kind<std::vector<T>> {
  static constexpr std::string_view kName =
      std::integral<T> ? "a list of whole numbers" : "a list of strings";
  static bool matches(const json& value) {
    return value.is_array() && std::all_of(value.begin(), value.end(), Kind<T>::matches);
  }
};

}  // namespace

Config::Config(std::shared_ptr<const json> object, std::string prefix)
    : object_(std::move(object)), prefix_(std::move(prefix)) {}

Config Config::read(const std::filesystem::path& file) {
  return parse(MappedFile(file).text(), file.string());
}

Config Config::parse(std::string_view text, const std::string& origin) {
  std::shared_ptr<const json> object;
  try {
    object = std::make_shared<const json>(json::parse(text));
  } catch (const json::exception& error) {
    throw std::runtime_error(fmt::format("{} is not valid JSON: {}", origin, error.what()));
  }
  if (!object->is_object()) throw std::runtime_error(origin + " is not a JSON object");
  return {object, origin + ": "};
}

bool Config::mentions(const std::string& key) const {
  return object_->contains(key);
}

std::vector<std::string> Config::keys() const {
  std::vector<std::string> keys;
  for (const auto& item : object_->items()) keys.push_back(item.key());
  return keys;
}

template <typename T>
std::optional<T> Config::find(const std::string& key) const {
  const auto value = object_->find(key);
  if (value == object_->end() || value->is_null()) return std::nullopt;
  if (!Kind<T>::matches(*value)) refuse(key, fmt::format("must be {}", Kind<T>::kName));
  return value->template get<T>();
}

template std::optional<bool> Config::find(const std::string&) const;
template std::optional<int> Config::find(const std::string&) const;
template std::optional<double> Config::find(const std::string&) const;
template std::optional<std::string> Config::find(const std::string&) const;
template std::optional<std::vector<std::string>> Config::find(const std::string&) const;
template std::optional<std::vector<std::int64_t>> Config::find(const std::string&) const;

std::optional<Config> Config::section(const std::string& key) const {
  const auto value = object_->find(key);
  if (value == object_->end() || value->is_null()) return std::nullopt;
  if (!value->is_object()) refuse(key, "must be an object");
  return Config({object_, &*value}, prefix_ + key + ".");
}

int Config::size(const std::string& key, std::optional<int> fallback) const {
  const int value = get<int>(key, fallback);
  if (value < 1 || value > kLargestSize) {
    refuse(key, fmt::format("is {}, not from 1 to {}", value, kLargestSize));
  }
  return value;
}

double Config::positive(const std::string& key, std::optional<double> fallback) const {
  const auto value = get<double>(key, fallback);
  if (value <= 0) refuse(key, fmt::format("is {}, not positive", value));
  return value;
}

void Config::refuse(const std::string& key, std::string_view problem) const {
  throw std::runtime_error(fmt::format("{}{} {}", prefix_, key, problem));
}

}  // namespace weft
