#include "weft/engine/text/jinja/format.h"

#include <charconv>
#include <cmath>
#include <optional>

#include "weft/engine/text/jinja/access.h"
#include "weft/engine/text/jinja/error.h"
#include "weft/engine/text/jinja/operators.h"
#include "weft/engine/text/jinja/print.h"
#include "weft/engine/text/jinja/unicode.h"
#include "weft/engine/text/utf8.h"

namespace weft::jinja {
namespace {

bool take(std::string_view& text, char c) {
  if (!text.starts_with(c)) return false;
  text.remove_prefix(1);
  return true;
}

std::optional<uint16_t> take_number(std::string_view& text) {
  uint16_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc()) return std::nullopt;
  text.remove_prefix(end - text.data());
  return number;
}

// Copies `text` up to the first of `marks`, and returns whether there is one.
bool copy_until(std::string_view marks, std::string_view& text, TextBuilder& out) {
  const std::string_view plain = text.substr(0, text.find_first_of(marks));
  out.add(plain);
  text.remove_prefix(plain.size());
  return !text.empty();
}

std::string_view convert(std::string_view conversion, std::optional<uint16_t> precision,
                         const Value& value, Sandbox& sandbox) {
  TextBuilder out(sandbox);
  if (conversion == "f") {
    out.add(fmt::format("{:.{}f}", value.as_real(), precision.value_or(6)));
  } else if (precision) {
    fail("a precision in the format '%{}' is not supported", conversion);
  } else if (conversion == "s") {
    print(value, out);
  } else if (conversion == "r") {
    print_repr(value, out);
  } else if (conversion == "d" || conversion == "i") {
    print(Value::integer(truncate(value)), out);
  } else {
    fail("the format '%{}' is not supported", conversion);
  }
  return out.finish().as_string();
}

// Takes what follows a percent sign.
void add_field(std::string_view& format, const Value& value, TextBuilder& out) {
  const bool left = take(format, '-');
  const bool zeros = take(format, '0') && !left && !format.empty();
  const int64_t width = take_number(format).value_or(0);
  const auto precision = take(format, '.') ? take_number(format) : std::nullopt;
  const std::string_view conversion = first_char(format);
  format.remove_prefix(conversion.size());

  std::string_view text = convert(conversion, precision, value, out.sandbox());
  const int64_t padding = width - static_cast<int64_t>(count_chars(text, out.sandbox()));
  if (zeros && conversion != "s" && conversion != "r") {
    if (take(text, '-')) out.add("-");
    out.repeat("0", padding);
  } else if (!left) {
    out.repeat(" ", padding);
  }
  out.add(text);
  if (left) out.repeat(" ", padding);
}

const Value& at(Items values, size_t index) {
  if (index >= values.size()) fail("the format string has more fields than values");
  return values[index];
}

}  // namespace

Value format_percents(std::string_view format, Items values, Sandbox& sandbox) {
  sandbox.read(format.size());
  TextBuilder out(sandbox);
  size_t used = 0;
  while (copy_until("%", format, out)) {
    format.remove_prefix(1);
    if (take(format, '%')) {
      out.add("%");
    } else {
      add_field(format, at(values, used++), out);
    }
  }
  if (used < values.size()) fail("the format string has fewer fields than values");
  return out.finish();
}

Value format_braces(std::string_view format, const Arguments& arguments, Sandbox& sandbox) {
  sandbox.read(format.size());
  TextBuilder out(sandbox);
  size_t next = 0;
  while (copy_until("{}", format, out)) {
    if (format.starts_with("{{") || format.starts_with("}}")) {
      out.add(format.substr(0, 1));
      format.remove_prefix(2);
      continue;
    }
    const size_t end = format.find('}');
    if (end == 0 || end == std::string_view::npos) fail("the format string has a lone brace");
    std::string_view field = format.substr(1, end - 1);
    format.remove_prefix(end + 1);
    if (const size_t mark = field.find_first_of(":!.["); mark != std::string_view::npos) {
      fail("'{}' in a field of a format string is not supported", field[mark]);
    }
    if (field.empty()) {
      print(at(arguments.positional, next++), out);
    } else if (const auto index = take_number(field)) {
      print(at(arguments.positional, *index), out);
    } else if (const Value* value = find_entry(arguments.named, Value::string(field), sandbox)) {
      print(*value, out);
    } else {
      Value::undefined(field).refuse("a value for each field of the format string");
    }
  }
  return out.finish();
}

}  // namespace weft::jinja
