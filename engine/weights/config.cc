#include "weft/engine/weights/config.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <stdexcept>
#include <tuple>
#include <utility>

#include "weft/engine/weights/mapped_file.h"

namespace weft {
namespace {

using nlohmann::json;

template <typename T>
struct Kind;

template <>
struct Kind<std::nullptr_t> {
  static bool matches(const json& value) { return value.is_null(); }
};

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
  static constexpr std::string_view kName = std::integral<T>         ? "a list of whole numbers"
                                            : std::floating_point<T> ? "a list of numbers"
                                            : std::same_as<T, std::string>
                                                ? "a list of strings"
                                                : "a list of lists of strings";
  static bool matches(const json& value) {
    return value.is_array() && std::all_of(value.begin(), value.end(), Kind<T>::matches);
  }
};

}  // namespace

struct Config::Document {
  std::string origin;
  std::string text;
  json root;
};

Config::Config(std::shared_ptr<const Document> document, const json& object,
               std::vector<std::string> path)
    : document_(std::move(document)), object_(&object), path_(std::move(path)) {}

Config Config::read(const std::filesystem::path& file) {
  return parse(MappedFile(file).text(), file.string());
}

Config Config::parse(std::string_view text, const std::string& origin) {
  const auto document = std::make_shared<Document>();
  try {
    *document = {origin, std::string(text), json::parse(text)};
  } catch (const json::exception& error) {
    throw std::runtime_error(fmt::format("{} is not valid JSON: {}", origin, error.what()));
  }
  if (!document->root.is_object()) throw std::runtime_error(origin + " is not a JSON object");
  return {document, document->root, {}};
}

Config Config::with_defaults(std::string_view defaults) const {
  Config config = *this;
  config.defaults_.push_back(parse(defaults, "the defaults").document_);
  return config;
}

const json* Config::value_of(const std::string& key) const {
  if (const auto value = object_->find(key); value != object_->end()) return &*value;
  for (const auto& defaults : defaults_) {
    if (const auto value = defaults->root.find(key); value != defaults->root.end()) return &*value;
  }
  return nullptr;
}

bool Config::mentions(const std::string& key) const {
  return value_of(key) != nullptr;
}

std::vector<std::string> Config::keys() const {
  std::vector<std::string> keys;
  for (const auto& item : object_->items()) keys.push_back(item.key());
  return keys;
}

std::vector<std::string> Config::keys_as_written() const {
  std::vector<std::string> keys;
  std::vector<std::string> path;
  const auto note_key = [&](int depth, json::parse_event_t event, const json& parsed) {
    if (event != json::parse_event_t::key || depth > std::ssize(path_) + 1) return true;
    path.resize(depth - 1);
    if (path == path_ && mentions(parsed)) keys.push_back(parsed);
    path.push_back(parsed);
    return true;
  };
  std::ignore = json::parse(document_->text, note_key);
  return keys;
}

template <typename T>
bool Config::holds(const std::string& key) const {
  const json* value = value_of(key);
  return value != nullptr && Kind<T>::matches(*value);
}

template bool Config::holds<std::nullptr_t>(const std::string&) const;
template bool Config::holds<bool>(const std::string&) const;
template bool Config::holds<std::string>(const std::string&) const;
template bool Config::holds<std::vector<std::string>>(const std::string&) const;

template <typename T>
std::optional<T> Config::find(const std::string& key) const {
  const json* value = value_of(key);
  if (value == nullptr || value->is_null()) return std::nullopt;
  if (!Kind<T>::matches(*value)) refuse(key, fmt::format("must be {}", Kind<T>::kName));
  return value->template get<T>();
}

template std::optional<bool> Config::find(const std::string&) const;
template std::optional<int> Config::find(const std::string&) const;
template std::optional<double> Config::find(const std::string&) const;
template std::optional<std::string> Config::find(const std::string&) const;
template std::optional<std::vector<std::string>> Config::find(const std::string&) const;
template std::optional<std::vector<double>> Config::find(const std::string&) const;
template std::optional<std::vector<std::int64_t>> Config::find(const std::string&) const;
template std::optional<std::vector<std::vector<std::string>>> Config::find(
    const std::string&) const;

std::optional<Config> Config::section(const std::string& key) const {
  const auto value = object_->find(key);
  if (value == object_->end() || value->is_null()) return std::nullopt;
  if (!value->is_object()) refuse(key, "must be an object");
  std::vector<std::string> path = path_;
  path.push_back(key);
  return Config(document_, *value, std::move(path));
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
  std::string place = document_->origin + ": ";
  for (const std::string& outer : path_) place += outer + ".";
  throw std::runtime_error(fmt::format("{}{} {}", place, key, problem));
}

}  // namespace weft
