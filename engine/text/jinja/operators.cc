#include "weft/engine/text/jinja/operators.h"

#include <algorithm>
#include <cmath>
#include <compare>

#include "weft/engine/text/jinja/access.h"
#include "weft/engine/text/jinja/error.h"
#include "weft/engine/text/jinja/format.h"
#include "weft/engine/text/jinja/print.h"
#include "weft/engine/text/jinja/unicode.h"

namespace weft::jinja {
namespace {

using enum Value::Kind;
using enum Operator;

[[noreturn]] void refuse_pair(std::string_view verb, const Value& left, const Value& right) {
  if (!left.is_defined()) left.refuse("a value");
  if (!right.is_defined()) right.refuse("a value");
  fail("cannot {} {} and {}", verb, left.type_name(), right.type_name());
}

[[noreturn]] void overflow() {
  fail("integers of more than 64 bits are not supported");
}

int64_t multiply(int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) overflow();
  return product;
}

int64_t power(int64_t base, int64_t exponent) {
  int64_t result = 1;
  for (; exponent > 0; exponent /= 2) {
    if (exponent % 2 == 1) result = multiply(result, base);
    if (exponent > 1) base = multiply(base, base);
  }
  return result;
}

// A quotient rounds down, so a remainder has the divisor's sign.
int64_t on_integers(Operator op, int64_t a, int64_t b) {
  int64_t result = 0;
  switch (op) {
    case kAdd:
      if (__builtin_add_overflow(a, b, &result)) overflow();
      return result;
    case kSubtract:
      if (__builtin_sub_overflow(a, b, &result)) overflow();
      return result;
    case kMultiply:
      return multiply(a, b);
    case kPower:
      return power(a, b);
    default:
      if (b == -1) return op == kModulo ? 0 : multiply(a, b);
      const bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
      return op == kModulo ? a % b + (rounded_up ? b : 0) : a / b - (rounded_up ? 1 : 0);
  }
}

double on_reals(Operator op, double a, double b) {
  switch (op) {
    case kAdd:
      return a + b;
    case kSubtract:
      return a - b;
    case kMultiply:
      return a * b;
    case kDivide:
      return a / b;
    case kPower:
      return std::pow(a, b);
    default:
      double rest = std::fmod(a, b);
      if (rest != 0 && (rest < 0) != (b < 0)) rest += b;
      return op == kModulo ? rest : std::round((a - rest) / b);
  }
}

Value on_numbers(Operator op, const Value& left, const Value& right) {
  if ((op == kDivide || op == kFloorDivide || op == kModulo) && !right.truthy()) {
    fail("division by zero");
  }
  const bool fractional = op == kDivide || (op == kPower && right.as_real() < 0);
  return left.is_integral() && right.is_integral() && !fractional
             ? Value::integer(on_integers(op, left.as_integer(), right.as_integer()))
             : Value::real(on_reals(op, left.as_real(), right.as_real()));
}

Value add(const Value& left, const Value& right, Sandbox& sandbox) {
  if (left.kind() != right.kind() || !(left.is(kString) || left.is_array())) {
    refuse_pair("add", left, right);
  }
  if (left.is_array()) {
    ListBuilder out(sandbox);
    out.add(left.items());
    out.add(right.items());
    return out.finish(left.kind());
  }
  if (!left.is_markup() && !right.is_markup()) {
    return sandbox.concatenate(left.as_string(), right.as_string());
  }
  const Value sum = sandbox.concatenate(escape_html(left, sandbox).as_string(),
                                        escape_html(right, sandbox).as_string());
  return Value::markup(sum.as_string());
}

Value repeat(const Value& sequence, const Value& times, Sandbox& sandbox) {
  if (!times.is_integral() || !(sequence.is(kString) || sequence.is_array())) {
    refuse_pair("multiply", sequence, times);
  }
  if (sequence.is(kString)) {
    TextBuilder out(sandbox);
    out.repeat(sequence.as_string(), times.as_integer());
    return out.finish();
  }
  ListBuilder out(sandbox);
  for (int64_t i = 0; i < times.as_integer() && sequence.truthy(); ++i) out.add(sequence.items());
  return out.finish(sequence.kind());
}

Value arithmetic(Operator op, const Value& left, const Value& right, Sandbox& sandbox) {
  if (left.is_number() && right.is_number()) return on_numbers(op, left, right);
  if (op == kAdd) return add(left, right, sandbox);
  if (op == kMultiply) {
    return left.is_integral() ? repeat(right, left, sandbox) : repeat(left, right, sandbox);
  }
  if (op == kModulo && left.is(kString)) {
    const Items values = right.is(kTuple) ? right.items() : Items(&right, 1);
    return format_percents(left.as_string(), values, sandbox);
  }
  refuse_pair("calculate with", left, right);
}

std::partial_ordering compare(const Value& left, const Value& right, Sandbox& sandbox) {
  const Sandbox::Level level(sandbox);
  if (left.is_integral() && right.is_integral()) return left.as_integer() <=> right.as_integer();
  if (left.is_number() && right.is_number()) return left.as_real() <=> right.as_real();
  if (left.is(kString) && right.is(kString)) {
    // UTF-8 sorts as its characters do.
    sandbox.read(std::min(left.as_string().size(), right.as_string().size()));
    return left.as_string() <=> right.as_string();
  }
  if (!left.is_array() || left.kind() != right.kind()) refuse_pair("compare", left, right);
  const Items a = left.items();
  const Items b = right.items();
  for (size_t i = 0; i < a.size() && i < b.size(); ++i) {
    if (!equal(a[i], b[i], sandbox)) return compare(a[i], b[i], sandbox);
  }
  return a.size() <=> b.size();
}

bool contains(const Value& whole, const Value& part, Sandbox& sandbox) {
  if (whole.is(kString)) {
    return find_first(whole.as_string(), part.as_string(), sandbox) != std::string_view::npos;
  }
  if (whole.is(kDict)) return find_entry(whole.items(), part, sandbox) != nullptr;
  return std::ranges::any_of(iterate(whole, sandbox),
                             [&](const Value& item) { return equal(item, part, sandbox); });
}

bool equal_entries(Items left, Items right, Sandbox& sandbox) {
  if (left.size() != right.size()) return false;
  for (size_t i = 0; i < left.size(); i += 2) {
    const Value* other = find_entry(right, left[i], sandbox);
    if (other == nullptr || !equal(left[i + 1], *other, sandbox)) return false;
  }
  return true;
}

}  // namespace

Value operate(Operator op, const Value& left, const Value& right, Sandbox& sandbox) {
  switch (op) {
    case kConcatenate:
      return sandbox.concatenate(to_text(left, sandbox), to_text(right, sandbox));
    case kEqual:
      return Value::boolean(equal(left, right, sandbox));
    case kNotEqual:
      return Value::boolean(!equal(left, right, sandbox));
    case kLess:
      return Value::boolean(less(left, right, sandbox));
    case kLessOrEqual:
      return Value::boolean(std::is_lteq(compare(left, right, sandbox)));
    case kGreater:
      return Value::boolean(std::is_gt(compare(left, right, sandbox)));
    case kGreaterOrEqual:
      return Value::boolean(std::is_gteq(compare(left, right, sandbox)));
    case kIn:
      return Value::boolean(contains(right, left, sandbox));
    case kNotIn:
      return Value::boolean(!contains(right, left, sandbox));
    default:
      return arithmetic(op, left, right, sandbox);
  }
}

bool equal(const Value& left, const Value& right, Sandbox& sandbox) {
  const Sandbox::Level level(sandbox);
  if (left.is_number() && right.is_number()) return std::is_eq(compare(left, right, sandbox));
  if (left.kind() != right.kind()) return false;
  if (!left.is_defined() || left.same_as(right)) return true;
  if (left.is(kString)) {
    return left.as_string().size() == right.as_string().size() &&
           std::is_eq(compare(left, right, sandbox));
  }
  if (left.is(kDict)) return equal_entries(left.items(), right.items(), sandbox);
  return left.is_array() &&
         std::ranges::equal(left.items(), right.items(),
                            [&](const Value& a, const Value& b) { return equal(a, b, sandbox); });
}

bool less(const Value& left, const Value& right, Sandbox& sandbox) {
  return std::is_lt(compare(left, right, sandbox));
}

int64_t truncate(const Value& number) {
  if (number.is_integral()) return number.as_integer();
  if (!(std::abs(number.as_real()) < 0x1p63)) overflow();
  return static_cast<int64_t>(number.as_real());
}

}  // namespace weft::jinja
