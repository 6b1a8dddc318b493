#include "weft/engine/text/jinja/value.h"

#include <limits>

#include "weft/engine/text/jinja/error.h"

namespace weft::jinja {

using enum Value::Kind;

Value Value::undefined(std::string_view name) {
  Value result = string(name);
  result.kind_ = kUndefined;
  return result;
}

Value Value::none() {
  return Value(kNone);
}

Value Value::boolean(bool value) {
  Value result(kBool);
  result.integer_ = value ? 1 : 0;
  return result;
}

Value Value::integer(int64_t value) {
  Value result(kInt);
  result.integer_ = value;
  return result;
}

Value Value::real(double value) {
  Value result(kFloat);
  result.real_ = value;
  return result;
}

Value Value::huge(uint64_t value) {
  Value result = real(static_cast<double>(value));
  result.marked_ = true;
  result.size_ = value;
  return result;
}

Value Value::string(std::string_view text) {
  Value result(kString);
  result.chars_ = text.data();
  result.size_ = text.size();
  return result;
}

Value Value::markup(std::string_view text) {
  Value result = string(text);
  result.marked_ = true;
  return result;
}

Value Value::collection(Kind kind, Items items) {
  Value result(kind);
  result.items_ = items.data();
  result.size_ = items.size();
  return result;
}

Value Value::attributes(std::vector<Value>& names_and_values) {
  Value result(kNamespace);
  result.attributes_ = &names_and_values;
  return result;
}

Value Value::loop(Loop& loop) {
  Value result(kLoop);
  result.loop_ = &loop;
  return result;
}

Value Value::function(Function& function) {
  Value result(kFunction);
  result.function_ = &function;
  return result;
}

bool Value::truthy() const {
  switch (kind_) {
    case kUndefined:
    case kNone:
      return false;
    case kBool:
    case kInt:
      return integer_ != 0;
    case kFloat:
      return real_ != 0;
    case kString:
    case kList:
    case kTuple:
    case kDict:
      return size_ != 0;
    default:
      return true;
  }
}

std::string_view Value::type_name() const {
  constexpr std::string_view kNames[] = {
      "an undefined value", "none",   "a boolean", "an integer",  "a float",
      "a string",           "a list", "a tuple",   "an iterator", "a dict",
      "a namespace",        "a loop", "a function"};
  return kNames[static_cast<size_t>(kind_)];
}

int64_t Value::as_integer() const {
  if (!is_integral()) refuse("an integer");
  return integer_;
}

double Value::as_real() const {
  if (!is_number()) refuse("a number");
  return is(kFloat) ? real_ : static_cast<double>(integer_);
}

std::string_view Value::as_string() const {
  if (!is(kString)) refuse("a string");
  return {chars_, size_};
}

bool Value::same_as(const Value& other) const {
  if (kind_ != other.kind_ || size_ != other.size_) return false;
  switch (kind_) {
    case kUndefined:
      return false;
    case kNone:
      return true;
    case kBool:
    case kInt:
      return integer_ == other.integer_;
    case kFloat:
      return real_ == other.real_;
    case kString:
      return chars_ == other.chars_;
    case kNamespace:
      return attributes_ == other.attributes_;
    case kLoop:
      return loop_ == other.loop_;
    case kFunction:
      return function_ == other.function_;
    default:
      return items_ == other.items_;
  }
}

void Value::refuse(std::string_view expected) const {
  // The name may be a key that the template took from a message.
  constexpr size_t kLongestName = 100;
  if (is(kUndefined) && size_ > 0 && size_ <= kLongestName) {
    fail("'{}' is undefined", std::string_view(chars_, size_));
  }
  fail("expected {}, but got {}", expected, type_name());
}

bool Loop::has(size_t position) const {
  while (position >= items.size()) {
    if (!fetch || !fetch()) return false;
  }
  return true;
}

size_t Loop::length() const {
  has(std::numeric_limits<size_t>::max());
  return items.size();
}

}  // namespace weft::jinja
