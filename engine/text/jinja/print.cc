#include "weft/engine/text/jinja/print.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <string>
#include <vector>

#include "weft/engine/text/jinja/error.h"
#include "weft/engine/text/jinja/operators.h"
#include "weft/engine/text/jinja/unicode.h"

namespace weft::jinja {
namespace {

using enum Value::Kind;

void print_number(const Value& number, TextBuilder& out) {
  if (number.is(kInt)) return out.add(std::to_string(number.as_integer()));
  if (number.is_huge()) return out.add(std::to_string(number.as_huge()));
  if (std::isnan(number.as_real())) return out.add("nan");
  // fmt picks the digits and the notation as Python does.
  const std::string text = fmt::format("{}", number.as_real());
  out.add(text);
  if (text.find_first_not_of("-0123456789") == std::string::npos) out.add(".0");
}

// Copies `text`, but for the characters for which `escape` gives a replacement.
template <typename Escape>
void add_escaped(std::string_view text, TextBuilder& out, Escape escape) {
  out.sandbox().read(2 * text.size());
  size_t copied = 0;
  for (std::string_view rest = text; !rest.empty();) {
    const size_t offset = text.size() - rest.size();
    const std::string replacement = escape(take_char(rest));
    if (replacement.empty()) continue;
    out.add(text.substr(copied, offset - copied));
    out.add(replacement);
    copied = text.size() - rest.size();
  }
  out.add(text.substr(copied));
}

// The escapes that Python and JSON share.
std::string backslashed(char32_t c, char quote) {
  if (c == '\\' || c == static_cast<char32_t>(quote)) return {'\\', static_cast<char>(c)};
  return c == '\n' ? "\\n" : c == '\r' ? "\\r" : c == '\t' ? "\\t" : "";
}

void print_quoted(std::string_view text, TextBuilder& out) {
  const auto has = [&](char c) { return text.find(c) != std::string_view::npos; };
  const std::string_view quote = has('\'') && !has('"') ? "\"" : "'";
  out.add(quote);
  add_escaped(text, out, [&](char32_t c) {
    std::string escape = backslashed(c, quote.front());
    if (!escape.empty() || is_printable(c)) return escape;
    const int digits = c < 0x100 ? 2 : c < 0x10000 ? 4 : 8;
    return fmt::format("\\{}{:0{}x}", "xuU" [digits / 4], uint32_t { c }, digits);
  });
  out.add(quote);
}

void print_items(Items items, std::string_view open, std::string_view close, TextBuilder& out) {
  out.add(open);
  for (size_t i = 0; i < items.size(); ++i) {
    if (i > 0) out.add(open.ends_with('{') && i % 2 == 1 ? ": " : ", ");
    print_repr(items[i], out);
  }
  out.add(close);
}

class JsonWriter {
 public:
  JsonWriter(const JsonStyle& style, TextBuilder& out) : style_(style), out_(out) {}

  void write(const Value& value) {
    const Sandbox::Level level(out_.sandbox());
    switch (value.kind()) {
      case kNone:
        return out_.add("null");
      case kBool:
        return out_.add(value.truthy() ? "true" : "false");
      case kInt:
      case kFloat:
        return write_number(value);
      case kString:
        return write_string(value.as_string());
      case kList:
      case kTuple:
        return write_each("[", value.items().size(), "]",
                          [&](size_t i) { write(value.items()[i]); });
      case kDict:
        return write_object(value.items());
      default:
        value.refuse("something that JSON can hold");
    }
  }

 private:
  void write_number(const Value& number) {
    const double real = number.as_real();
    if (std::isfinite(real)) return print_number(number, out_);
    out_.add(std::isnan(real) ? "NaN" : real > 0 ? "Infinity" : "-Infinity");
  }

  void write_string(std::string_view text) {
    out_.add("\"");
    add_escaped(text, out_, [&](char32_t c) -> std::string {
      std::string escape = c == '\b' ? "\\b" : c == '\f' ? "\\f" : backslashed(c, '"');
      if (!escape.empty() || (c >= ' ' && (c < 0x7F || !style_.ensure_ascii))) return escape;
      if (c < 0x10000) return fmt::format("\\u{:04x}", uint32_t{c});
      const uint32_t bits = c - 0x10000;
      return fmt::format("\\u{:04x}\\u{:04x}", 0xD800 + (bits >> 10), 0xDC00 + (bits & 0x3FF));
    });
    out_.add("\"");
  }

  void write_key(const Value& key) {
    if (key.is(kString)) return write(key);
    if (!key.is_number() && !key.is(kNone)) key.refuse("a key that JSON can hold");
    out_.add("\"");
    write(key);
    out_.add("\"");
  }

  void write_object(Items entries) {
    std::vector<size_t> order(entries.size() / 2);
    std::iota(order.begin(), order.end(), 0);
    if (style_.sort_keys) {
      std::ranges::stable_sort(order, [&](size_t a, size_t b) {
        return less(entries[2 * a], entries[2 * b], out_.sandbox());
      });
    }
    write_each("{", order.size(), "}", [&](size_t i) {
      write_key(entries[2 * order[i]]);
      out_.add(style_.key_separator);
      write(entries[2 * order[i] + 1]);
    });
  }

  template <typename WriteItem>
  void write_each(std::string_view open, size_t count, std::string_view close, WriteItem item) {
    out_.add(open);
    ++depth_;
    for (size_t i = 0; i < count; ++i) {
      if (i > 0) out_.add(style_.item_separator);
      break_line();
      item(i);
    }
    --depth_;
    if (count > 0) break_line();
    out_.add(close);
  }

  void break_line() {
    if (!style_.indent) return;
    out_.add("\n");
    out_.repeat(*style_.indent, depth_);
  }

  const JsonStyle& style_;
  TextBuilder& out_;
  int depth_ = 0;
};

}  // namespace

void print(const Value& value, TextBuilder& out) {
  if (value.is(kString)) return out.add(value.as_string());
  if (value.is_defined()) print_repr(value, out);
}

void print_repr(const Value& value, TextBuilder& out) {
  const Sandbox::Level level(out.sandbox());
  switch (value.kind()) {
    case kUndefined:
      return out.add("Undefined");
    case kNone:
      return out.add("None");
    case kBool:
      return out.add(value.truthy() ? "True" : "False");
    case kInt:
    case kFloat:
      return print_number(value, out);
    case kString:
      return print_quoted(value.as_string(), out);
    case kList:
      return print_items(value.items(), "[", "]", out);
    case kTuple:
      return print_items(value.items(), "(", value.items().size() == 1 ? ",)" : ")", out);
    case kDict:
      return print_items(value.items(), "{", "}", out);
    case kNamespace:
      return print_items(value.as_attributes(), "<Namespace {", "}>", out);
    // Python would print an address.
    case kIterator:
      return out.add("<generator>");
    case kLoop:
      return out.add("<loop>");
    case kFunction:
      return out.add("<function>");
  }
}

std::string_view to_text(const Value& value, Sandbox& sandbox) {
  if (value.is(kString)) return value.as_string();
  TextBuilder out(sandbox);
  print(value, out);
  return out.finish().as_string();
}

Value escape_html(const Value& value, Sandbox& sandbox) {
  if (value.is_markup()) return value;
  TextBuilder out(sandbox);
  add_escaped(to_text(value, sandbox), out, [](char32_t c) -> std::string {
    switch (c) {
      case '&':
        return "&amp;";
      case '<':
        return "&lt;";
      case '>':
        return "&gt;";
      case '"':
        return "&#34;";
      case '\'':
        return "&#39;";
      default:
        return {};
    }
  });
  return Value::markup(out.finish().as_string());
}

Value to_json(const Value& value, const JsonStyle& style, Sandbox& sandbox) {
  TextBuilder out(sandbox);
  JsonWriter(style, out).write(value);
  return out.finish();
}

}  // namespace weft::jinja
