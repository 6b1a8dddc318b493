// Takes typed fields out of a request's JSON, and keeps track of those that nothing has taken.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "weft/server/frontend/json.h"

namespace weft::http {

// A field of OpenAI's or vLLM's that Weft does not act on.
struct UnusedField {
  std::string_view name;
  // A JSON list of the values that change nothing, or kAnyValue.
  std::string_view harmless = "[]";
  std::string_view way_out{};
};

inline constexpr std::string_view kAnyValue = "any";

// A value, and its place in the request. Each reading throws InvalidField for another type, and may
// move the value out.
class Field {
 public:
  Field(Json& value, std::string name) : value_(&value), name_(std::move(name)) {}

  Json& json() const { return *value_; }
  const std::string& name() const { return name_; }

  bool boolean() const;
  double number() const;
  std::int64_t integer() const;  // 5.0 is one too.
  std::string text() const;
  std::string one_of(std::initializer_list<std::string_view> words) const;
  std::string object() const;  // As JSON.
  std::vector<std::int64_t> integers() const;
  std::vector<std::string> texts() const;
  std::size_t list_size() const;
  Field at(std::size_t index) const;

  [[noreturn]] void must_be(std::string_view expected) const;

 private:
  Json* value_;
  std::string name_;  // Such as "messages[2].role". Empty for the body.
};

// The members of an object. A null is the same as no member.
class Fields {
 public:
  explicit Fields(Field object);

  std::optional<Field> take(std::string_view name);
  Field require(std::string_view name);

  std::optional<bool> boolean(std::string_view name) { return read(name, &Field::boolean); }
  std::optional<double> number(std::string_view name) { return read(name, &Field::number); }
  std::optional<std::int64_t> integer(std::string_view name) { return read(name, &Field::integer); }
  std::optional<std::string> text(std::string_view name) { return read(name, &Field::text); }

  // Takes these fields, and throws InvalidField for one whose value is not harmless.
  void pass_over(std::span<const UnusedField> unused);
  // Throws InvalidField for a member that has not been taken.
  void refuse_the_rest() const;

 private:
  template <typename T>
  std::optional<T> read(std::string_view name, T (Field::*as)() const) {
    const std::optional<Field> field = take(name);
    return field ? std::optional(((*field).*as)()) : std::nullopt;
  }

  std::string full_name(std::string_view name) const;

  Field object_;
  std::vector<std::string_view> taken_;
};

}  // namespace weft::http
