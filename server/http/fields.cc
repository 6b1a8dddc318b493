#include "weft/server/http/fields.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <limits>

#include "weft/server/frontend/request.h"

namespace weft::http {
namespace {

std::optional<std::int64_t> as_integer(const Json& value) {
  if (value.is_number_unsigned() &&
      value.get<std::uint64_t>() > std::numeric_limits<std::int64_t>::max()) {
    return std::nullopt;
  }
  if (value.is_number_integer()) return value.get<std::int64_t>();
  if (!value.is_number_float()) return std::nullopt;
  const double number = value.get<double>();
  if (std::abs(number) >= 0x1p63 || number != std::trunc(number)) return std::nullopt;
  return static_cast<std::int64_t>(number);
}

std::string describe(const Json& value) {
  if (value.is_array()) return "a list";
  if (value.is_object()) return "an object";
  return value.is_string() ? "a string" : value.dump();
}

}  // namespace

bool Field::boolean() const {
  if (!value_->is_boolean()) must_be("true or false");
  return value_->get<bool>();
}

double Field::number() const {
  if (!value_->is_number()) must_be("a number");
  return value_->get<double>();
}

std::int64_t Field::integer() const {
  const std::optional<std::int64_t> value = as_integer(*value_);
  if (!value) must_be(value_->is_number() ? "an integer of at most 64 bits" : "an integer");
  return *value;
}

std::string Field::text() const {
  if (!value_->is_string()) must_be("a string");
  return std::move(value_->get_ref<std::string&>());
}

std::string Field::object() const {
  if (!value_->is_object()) must_be("an object");
  return value_->dump();
}

std::vector<std::int64_t> Field::integers() const {
  std::vector<std::int64_t> values(list_size());
  for (std::size_t i = 0; i < values.size(); ++i) {
    // An element is named only if it is at fault, since there may be millions.
    const std::optional<std::int64_t> value = as_integer((*value_)[i]);
    values[i] = value ? *value : at(i).integer();
  }
  return values;
}

std::vector<std::string> Field::texts() const {
  std::vector<std::string> values(list_size());
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = at(i).text();
  return values;
}

std::string Field::one_of(std::initializer_list<std::string_view> words) const {
  std::string word = text();
  if (std::ranges::count(words, word) > 0) return word;
  throw InvalidField(name_, fmt::format(R"({} is {}, but only "{}" is supported)", name_,
                                        quote(excerpt(word)), fmt::join(words, R"(" or ")")));
}

std::size_t Field::list_size() const {
  if (!value_->is_array()) must_be("a list");
  return value_->size();
}

Field Field::at(std::size_t index) const {
  return {(*value_)[index], fmt::format("{}[{}]", name_, index)};
}

void Field::must_be(std::string_view expected) const {
  throw InvalidField(name_, fmt::format("{} must be {}, not {}", name_.empty() ? "the body" : name_,
                                        expected, describe(*value_)));
}

Fields::Fields(Field object) : object_(std::move(object)) {
  if (!object_.json().is_object()) object_.must_be("an object");
}

std::optional<Field> Fields::take(std::string_view name) {
  for (auto& [key, value] : object_.json().get_ref<Json::object_t&>()) {
    if (key != name || value.is_null()) continue;
    taken_.emplace_back(key);
    return Field(value, full_name(name));
  }
  return std::nullopt;
}

Field Fields::require(std::string_view name) {
  std::optional<Field> field = take(name);
  if (!field) throw InvalidField(full_name(name), full_name(name) + " is required");
  return std::move(*field);
}

void Fields::pass_over(std::span<const UnusedField> unused) {
  for (const auto& [name, harmless, way_out] : unused) {
    const std::optional<Field> field = take(name);
    if (!field || harmless == kAnyValue) continue;
    const Json values = parse_json(harmless);
    if (std::ranges::any_of(values, [&](const Json& one) { return one == field->json(); }))
      continue;
    std::string message = field->name() + " is not supported; leave it out";
    for (const Json& value : values) {
      message += (&value == &values.front() ? ", or set it to " : " or ") + value.dump();
    }
    if (!way_out.empty()) message += fmt::format("; {}", way_out);
    throw InvalidField(field->name(), message);
  }
}

void Fields::refuse_the_rest() const {
  for (const auto& [key, value] : object_.json().get_ref<Json::object_t&>()) {
    if (value.is_null() || std::ranges::count(taken_, key) > 0) continue;
    const std::string name = full_name(excerpt(key));
    throw InvalidField(name, fmt::format("{} is not a field of this route; leave it out", name));
  }
}

std::string Fields::full_name(std::string_view name) const {
  return fmt::format("{}{}{}", object_.name(), object_.name().empty() ? "" : ".", name);
}

}  // namespace weft::http
