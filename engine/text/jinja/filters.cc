#include "weft/engine/text/jinja/filters.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <optional>
#include <string>

#include "weft/engine/text/jinja/access.h"
#include "weft/engine/text/jinja/error.h"
#include "weft/engine/text/jinja/format.h"
#include "weft/engine/text/jinja/methods.h"
#include "weft/engine/text/jinja/operators.h"
#include "weft/engine/text/jinja/print.h"
#include "weft/engine/text/jinja/unicode.h"

namespace weft::jinja {
namespace {

using enum Value::Kind;

Value stringified(const Value& value, Sandbox& sandbox) {
  return value.is(kString) ? value : Value::string(to_text(value, sandbox));
}

Value string(const Call& call) {
  call.arguments.bind();
  return stringified(call.subject, call.sandbox);
}

Value safe(const Call& call) {
  return Value::markup(string(call).as_string());
}

Value escape(const Call& call) {
  return escape_html(string(call), call.sandbox);
}

template <Case To>
Value recase(const Call& call) {
  return change_case(string(call).as_string(), To, call.sandbox);
}

Value trim(const Call& call) {
  return find_string_method("strip")(
      {stringified(call.subject, call.sandbox), call.arguments, call.sandbox});
}

Value replace(const Call& call) {
  auto values = call.arguments.bind("old", "new", "count");
  values[0] = stringified(values[0], call.sandbox);
  values[1] = stringified(values[1], call.sandbox);
  return find_string_method("replace")(
      {stringified(call.subject, call.sandbox), {.positional = values}, call.sandbox});
}

Value format(const Call& call) {
  if (!call.arguments.named.empty()) fail("named arguments of 'format' are not supported");
  return format_percents(to_text(call.subject, call.sandbox), call.arguments.positional,
                         call.sandbox);
}

// A string as it is, or that many spaces.
std::string_view indentation(const Value& width, Sandbox& sandbox) {
  if (width.is(kString)) return width.as_string();
  return operate(Operator::kMultiply, Value::string(" "), width, sandbox).as_string();
}

Value indent(const Call& call) {
  const auto [width, first, blank] = call.arguments.bind("width", "first", "blank");
  const std::string_view margin = width.is_given() ? indentation(width, call.sandbox) : "    ";
  const Value text = call.sandbox.concatenate(call.subject.as_string(), "\n");
  const Items lines = find_string_method("splitlines")({text, {}, call.sandbox}).items();
  TextBuilder out(call.sandbox);
  for (size_t i = 0; i < lines.size(); ++i) {
    if (i > 0) out.add("\n");
    if (i == 0 ? first.truthy() : blank.truthy() || lines[i].truthy()) out.add(margin);
    out.add(lines[i].as_string());
  }
  return out.finish();
}

Value tojson(const Call& call) {
  const auto [ensure_ascii, width, separators, sort_keys] =
      call.arguments.bind("ensure_ascii", "indent", "separators", "sort_keys");
  JsonStyle style{.ensure_ascii = ensure_ascii.truthy(), .sort_keys = sort_keys.truthy()};
  if (width.is_given()) {
    style.indent = indentation(width, call.sandbox);
    style.item_separator = ",";
  }
  if (separators.is_given()) {
    const Items pair = iterate(separators, call.sandbox);
    if (pair.size() != 2) fail("'separators' must be two strings");
    style.item_separator = pair[0].as_string();
    style.key_separator = pair[1].as_string();
  }
  return to_json(call.subject, style, call.sandbox);
}

Value or_default(const Call& call) {
  const auto [otherwise, if_false] = call.arguments.bind("default_value", "boolean");
  if (if_false.truthy() ? call.subject.truthy() : call.subject.is_defined()) return call.subject;
  const bool given = !call.arguments.positional.empty() || otherwise.is_defined();
  return given ? otherwise : Value::string("");
}

template <typename Number, typename... Base>
std::optional<Number> parse(std::string_view text, Sandbox& sandbox, Base... base) {
  sandbox.step(text.size());
  std::string digits(drop_space(skip_space(text)));
  std::erase(digits, '_');
  if (digits.starts_with('+')) digits.erase(0, 1);
  Number number{};
  const char* const end = digits.data() + digits.size();
  const auto result = std::from_chars(digits.data(), end, number, base...);
  return result.ec == std::errc() && result.ptr == end ? std::optional(number) : std::nullopt;
}

std::optional<double> real_of(const Value& value, Sandbox& sandbox) {
  if (value.is(kString)) return parse<double>(value.as_string(), sandbox);
  if (value.is_number() || !value.is_defined()) return value.as_real();
  return std::nullopt;
}

Value to_float(const Call& call) {
  const auto [otherwise] = call.arguments.bind("default");
  if (const auto real = real_of(call.subject, call.sandbox)) return Value::real(*real);
  return otherwise.is_defined() ? otherwise : Value::real(0);
}

Value to_int(const Call& call) {
  const auto [otherwise, base_value] = call.arguments.bind("default", "base");
  if (call.subject.is_integral()) return Value::integer(call.subject.as_integer());
  if (call.subject.is(kString)) {
    const int64_t base = base_value.is_given() ? base_value.as_integer() : 10;
    if (base < 2 || base > 36) fail("the base must be from 2 to 36");
    const auto integer =
        parse<int64_t>(call.subject.as_string(), call.sandbox, static_cast<int>(base));
    if (integer) return Value::integer(*integer);
  }
  const auto real = real_of(call.subject, call.sandbox);
  if (real && std::isfinite(*real)) return Value::integer(truncate(Value::real(*real)));
  return otherwise.is_defined() ? otherwise : Value::integer(0);
}

Value absolute(const Call& call) {
  call.arguments.bind();
  const Value sign = Value::integer(std::signbit(call.subject.as_real()) ? -1 : 1);
  return operate(Operator::kMultiply, call.subject, sign, call.sandbox);
}

Value round_to(const Call& call) {
  const auto [precision, method_value] = call.arguments.bind("precision", "method");
  const int64_t digits = precision.is_given() ? precision.as_integer() : 0;
  if (digits < 0 || digits > 17) fail("rounding to {} digits is not supported", digits);
  const std::string_view method = method_value.is_given() ? method_value.as_string() : "common";
  const double real = call.subject.as_real();
  if (method == "common") {
    if (call.subject.is_integral()) return Value::integer(call.subject.as_integer());
    // By way of its decimal digits, as Python does it.
    return Value::real(*parse<double>(fmt::format("{:.{}f}", real, digits), call.sandbox));
  }
  if (method != "ceil" && method != "floor") fail("the method must be common, ceil or floor");
  const double scale = std::pow(10.0, static_cast<double>(digits));
  return Value::real((method == "ceil" ? std::ceil(real * scale) : std::floor(real * scale)) /
                     scale);
}

constexpr NamedBuiltin kFilters[] = {
    {"abs", absolute},
    {"capitalize", recase<Case::kSentence>},
    {"d", or_default},
    {"default", or_default},
    {"e", escape},
    {"escape", escape},
    {"float", to_float},
    {"format", format},
    {"indent", indent},
    {"int", to_int},
    {"lower", recase<Case::kLower>},
    {"replace", replace},
    {"round", round_to},
    {"safe", safe},
    {"string", string},
    {"title", recase<Case::kWords>},
    {"tojson", tojson},
    {"trim", trim},
    {"upper", recase<Case::kUpper>},
};

template <Kind... Kinds>
Value is_kind(const Call& call) {
  call.arguments.bind();
  return Value::boolean((call.subject.is(Kinds) || ...));
}

template <bool Wanted>
Value is_boolean(const Call& call) {
  return Value::boolean(is_kind<kBool>(call).truthy() && call.subject.truthy() == Wanted);
}

template <Operator Op>
Value is_related(const Call& call) {
  return operate(Op, call.subject, call.arguments.bind("other")[0], call.sandbox);
}

Value leaves_remainder(const Call& call, const Value& divisor, int remainder) {
  const Value rest = operate(Operator::kModulo, call.subject, divisor, call.sandbox);
  return Value::boolean(equal(rest, Value::integer(remainder), call.sandbox));
}

Value has_case(const Call& call, std::string_view method) {
  return find_string_method(method)({string(call), {}, call.sandbox});
}

// An undefined value has a length, items and a call operator, though the last two only fail.
constexpr NamedBuiltin kTests[] = {
    {"!=", is_related<Operator::kNotEqual>},
    {"<", is_related<Operator::kLess>},
    {"<=", is_related<Operator::kLessOrEqual>},
    {"==", is_related<Operator::kEqual>},
    {">", is_related<Operator::kGreater>},
    {">=", is_related<Operator::kGreaterOrEqual>},
    {"boolean", is_kind<kBool>},
    {"callable", is_kind<kFunction, kUndefined>},
    {"defined", [](const Call& call) { return Value::boolean(call.subject.is_defined()); }},
    {"divisibleby",
     [](const Call& call) { return leaves_remainder(call, call.arguments.bind("num")[0], 0); }},
    {"eq", is_related<Operator::kEqual>},
    {"equalto", is_related<Operator::kEqual>},
    {"even", [](const Call& call) { return leaves_remainder(call, Value::integer(2), 0); }},
    {"false", is_boolean<false>},
    {"float", is_kind<kFloat>},
    {"ge", is_related<Operator::kGreaterOrEqual>},
    {"greaterthan", is_related<Operator::kGreater>},
    {"gt", is_related<Operator::kGreater>},
    {"in", is_related<Operator::kIn>},
    {"integer", is_kind<kInt>},
    {"iterable", [](const Call& call) { return Value::boolean(is_iterable(call.subject)); }},
    {"le", is_related<Operator::kLessOrEqual>},
    {"lessthan", is_related<Operator::kLess>},
    {"lower", [](const Call& call) { return has_case(call, "islower"); }},
    {"lt", is_related<Operator::kLess>},
    {"mapping", is_kind<kDict>},
    {"ne", is_related<Operator::kNotEqual>},
    {"none", is_kind<kNone>},
    {"number", is_kind<kBool, kInt, kFloat>},
    {"odd", [](const Call& call) { return leaves_remainder(call, Value::integer(2), 1); }},
    {"sameas",
     [](const Call& call) {
       return Value::boolean(call.subject.same_as(call.arguments.bind("other")[0]));
     }},
    {"sequence", is_kind<kString, kList, kTuple, kDict, kUndefined>},
    {"string", is_kind<kString>},
    {"true", is_boolean<true>},
    {"undefined", is_kind<kUndefined>},
    {"upper", [](const Call& call) { return has_case(call, "isupper"); }},
};

}  // namespace

Builtin find_filter(std::string_view name) {
  const Builtin filter = find_builtin(kFilters, name);
  return filter != nullptr ? filter : find_collection_filter(name);
}

Builtin find_test(std::string_view name) {
  return find_builtin(kTests, name);
}

}  // namespace weft::jinja
