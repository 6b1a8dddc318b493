#include <algorithm>
#include <cstdint>
#include <functional>
#include <limits>
#include <utility>

#include "weft/engine/text/jinja/access.h"
#include "weft/engine/text/jinja/error.h"
#include "weft/engine/text/jinja/format.h"
#include "weft/engine/text/jinja/methods.h"
#include "weft/engine/text/jinja/unicode.h"
#include "weft/engine/text/utf8.h"

namespace weft::jinja {
namespace {

using enum Value::Kind;

constexpr size_t kNowhere = std::string_view::npos;

enum class End { kLeft, kRight };
using enum End;

// The rest of the text, after taking `size` bytes from one end.
std::string_view without(std::string_view text, size_t size, End end) {
  return end == kLeft ? text.substr(size) : text.substr(0, text.size() - size);
}

std::string_view char_at(std::string_view text, End end) {
  return end == kLeft ? first_char(text) : last_char(text);
}

bool has_at(std::string_view text, std::string_view part, End end, Sandbox& sandbox) {
  sandbox.read(std::min(part.size(), text.size()));
  return end == kLeft ? text.starts_with(part) : text.ends_with(part);
}

size_t find_from(End end, std::string_view text, std::string_view part, Sandbox& sandbox) {
  return end == kLeft ? find_first(text, part, sandbox) : find_last(text, part, sandbox);
}

// Takes characters from one end for as long as `matches` holds.
template <typename Matches>
std::string_view trim_while(std::string_view text, End end, Sandbox& sandbox, Matches matches) {
  while (!text.empty() && matches(char_at(text, end))) {
    sandbox.step();
    text = without(text, char_at(text, end).size(), end);
  }
  return text;
}

bool is_blank(std::string_view character) {
  return is_space(take_char(character));
}

// Negative or left out: no limit.
int64_t limit_of(const Value& count) {
  const int64_t limit = count.is_given() ? count.as_integer() : -1;
  return limit < 0 ? std::numeric_limits<int64_t>::max() : limit;
}

// The subject within the optional bounds that searches take.
std::string_view window(const Call& call, const Value& start, const Value& end) {
  if (!start.is_given() && !end.is_given()) return call.subject.as_string();
  const auto bound = [](const Value& given) { return given.is_given() ? given : Value::none(); };
  return get_slice(call.subject, bound(start), bound(end), Value::none(), call.sandbox).as_string();
}

template <End... Ends>
Value strip(const Call& call) {
  const Value chars = call.arguments.bind("chars")[0];
  std::string_view text = call.subject.as_string();
  for (const End end : {Ends...}) {
    text = trim_while(text, end, call.sandbox, [&](std::string_view c) {
      return chars.is_given() ? find_first(chars.as_string(), c, call.sandbox) != kNowhere
                              : is_blank(c);
    });
  }
  return call.subject.is_markup() ? Value::markup(text) : Value::string(text);
}

void split_at_space(std::string_view text, int64_t limit, End end, Sandbox& sandbox,
                    ListBuilder& out) {
  for (; !(text = trim_while(text, end, sandbox, is_blank)).empty(); --limit) {
    const std::string_view rest =
        limit == 0 ? "" : trim_while(text, end, sandbox, std::not_fn(is_blank));
    out.add(Value::string(without(text, rest.size(), end == kLeft ? kRight : kLeft)));
    text = rest;
  }
}

void split_at(std::string_view separator, std::string_view text, int64_t limit, End end,
              Sandbox& sandbox, ListBuilder& out) {
  if (separator.empty()) fail("cannot split at an empty separator");
  for (; limit > 0; --limit) {
    const size_t offset = find_from(end, text, separator, sandbox);
    if (offset == kNowhere) break;
    const std::string_view before = text.substr(0, offset);
    const std::string_view after = text.substr(offset + separator.size());
    out.add(Value::string(end == kLeft ? before : after));
    text = end == kLeft ? after : before;
  }
  out.add(Value::string(text));
}

template <End From>
Value split(const Call& call) {
  const auto [separator, limit] = call.arguments.bind("sep", "maxsplit");
  const std::string_view text = call.subject.as_string();
  ListBuilder out(call.sandbox);
  if (separator.is_given()) {
    split_at(separator.as_string(), text, limit_of(limit), From, call.sandbox, out);
  } else {
    split_at_space(text, limit_of(limit), From, call.sandbox, out);
  }
  if (From == kRight) std::ranges::reverse(out.items());
  return out.finish();
}

template <End From>
Value partition(const Call& call) {
  const Value separator = call.arguments.bind("sep")[0];
  ListBuilder out(call.sandbox);
  split_at(separator.as_string(), call.subject.as_string(), 1, From, call.sandbox, out);
  const bool found = out.items().size() == 2;
  if (!found) out.add(Value::string(""));
  out.add(found ? separator : Value::string(""));
  std::swap(out.items()[1], out.items()[2]);
  if (From == kRight) std::ranges::reverse(out.items());
  return out.finish(kTuple);
}

bool breaks_line(char32_t c) {
  return (c >= '\n' && c <= '\r') || (c >= 0x1C && c <= 0x1E) || c == 0x85 || c == 0x2028 ||
         c == 0x2029;
}

Value splitlines(const Call& call) {
  const bool keep_ends = call.arguments.bind("keepends")[0].truthy();
  std::string_view line = call.subject.as_string();
  call.sandbox.read(2 * line.size());
  ListBuilder out(call.sandbox);
  for (std::string_view rest = line; !rest.empty();) {
    const size_t before = line.size() - rest.size();
    const char32_t c = take_char(rest);
    if (!breaks_line(c)) continue;
    if (c == '\r' && rest.starts_with('\n')) rest.remove_prefix(1);
    out.add(Value::string(line.substr(0, keep_ends ? line.size() - rest.size() : before)));
    line = rest;
  }
  if (!line.empty()) out.add(Value::string(line));
  return out.finish();
}

template <End At>
Value has_affix(const Call& call) {
  const auto [affixes, start, end] = call.arguments.bind("affix", "start", "end");
  const std::string_view text = window(call, start, end);
  return Value::boolean(std::ranges::any_of(
      affixes.is(kTuple) ? affixes.items() : Items(&affixes, 1),
      [&](const Value& affix) { return has_at(text, affix.as_string(), At, call.sandbox); }));
}

template <End At>
Value remove_affix(const Call& call) {
  const std::string_view affix = call.arguments.bind("affix")[0].as_string();
  const std::string_view text = call.subject.as_string();
  return Value::string(has_at(text, affix, At, call.sandbox) ? without(text, affix.size(), At)
                                                             : text);
}

template <End From>
Value find(const Call& call) {
  const auto [part, start, end] = call.arguments.bind("sub", "start", "end");
  const std::string_view whole = call.subject.as_string();
  const std::string_view text = window(call, start, end);
  const size_t offset = find_from(From, text, part.as_string(), call.sandbox);
  if (offset == kNowhere) return Value::integer(-1);
  const size_t skipped = text.empty() ? 0 : text.data() - whole.data();
  return Value::integer(count_chars(whole.substr(0, skipped + offset), call.sandbox));
}

template <End From>
Value index(const Call& call) {
  const Value position = find<From>(call);
  if (position.as_integer() < 0) fail("the substring is not in the string");
  return position;
}

Value count(const Call& call) {
  const auto [part_value, start, end] = call.arguments.bind("sub", "start", "end");
  const std::string_view part = part_value.as_string();
  std::string_view text = window(call, start, end);
  if (part.empty()) return Value::integer(count_chars(text, call.sandbox) + 1);
  int64_t found = 0;
  for (size_t offset = 0; (offset = find_first(text, part, call.sandbox)) != kNowhere; ++found) {
    text.remove_prefix(offset + part.size());
  }
  return Value::integer(found);
}

Value replace(const Call& call) {
  const auto [old_value, replacement, limit] = call.arguments.bind("old", "new", "count");
  const std::string_view old = old_value.as_string();
  std::string_view text = call.subject.as_string();
  TextBuilder out(call.sandbox);
  for (int64_t left = limit_of(limit); left > 0; --left) {
    const size_t offset = find_first(text, old, call.sandbox);
    if (offset == kNowhere) break;
    out.add(text.substr(0, offset));
    out.add(replacement.as_string());
    text.remove_prefix(offset + old.size());
    // The empty string is found before each character, and at the end.
    if (!old.empty()) continue;
    if (text.empty()) break;
    out.add(first_char(text));
    take_char(text);
  }
  out.add(text);
  return out.finish();
}

Value join(const Call& call) {
  TextBuilder out(call.sandbox);
  std::string_view separator;
  for (const Value& item : iterate(call.arguments.bind("iterable")[0], call.sandbox)) {
    out.add(std::exchange(separator, call.subject.as_string()));
    out.add(item.as_string());
  }
  return out.finish();
}

Value format(const Call& call) {
  return format_braces(call.subject.as_string(), call.arguments, call.sandbox);
}

Value zfill(const Call& call) {
  const int64_t width = std::max<int64_t>(call.arguments.bind("width")[0].as_integer(), 0);
  const std::string_view text = call.subject.as_string();
  const size_t sign = text.starts_with('-') || text.starts_with('+') ? 1 : 0;
  TextBuilder out(call.sandbox);
  out.add(text.substr(0, sign));
  out.repeat("0", width - static_cast<int64_t>(count_chars(text, call.sandbox)));
  out.add(text.substr(sign));
  return out.finish();
}

template <Case To>
Value recase(const Call& call) {
  call.arguments.bind();
  return change_case(call.subject.as_string(), To, call.sandbox);
}

template <typename Predicate>
bool any_char(const Call& call, Predicate holds) {
  call.arguments.bind();
  for (std::string_view rest = call.subject.as_string(); !rest.empty();) {
    call.sandbox.step();
    if (holds(take_char(rest))) return true;
  }
  return false;
}

template <bool (*... Classes)(char32_t)>
Value consists_of(const Call& call) {
  return Value::boolean(call.subject.truthy() &&
                        !any_char(call, [](char32_t c) { return !(Classes(c) || ...); }));
}

template <bool (*Wanted)(char32_t), bool (*Other)(char32_t)>
Value has_only_case(const Call& call) {
  return Value::boolean(any_char(call, Wanted) && !any_char(call, Other));
}

constexpr NamedBuiltin kMethods[] = {
    {"capitalize", recase<Case::kSentence>},
    {"count", count},
    {"endswith", has_affix<kRight>},
    {"find", find<kLeft>},
    {"format", format},
    {"index", index<kLeft>},
    {"isalnum", consists_of<is_letter, is_digit>},
    {"isalpha", consists_of<is_letter>},
    {"isdigit", consists_of<is_digit>},
    {"islower", has_only_case<is_lower, is_upper>},
    {"isspace", consists_of<is_space>},
    {"isupper", has_only_case<is_upper, is_lower>},
    {"join", join},
    {"lower", recase<Case::kLower>},
    {"lstrip", strip<kLeft>},
    {"partition", partition<kLeft>},
    {"removeprefix", remove_affix<kLeft>},
    {"removesuffix", remove_affix<kRight>},
    {"replace", replace},
    {"rfind", find<kRight>},
    {"rindex", index<kRight>},
    {"rpartition", partition<kRight>},
    {"rsplit", split<kRight>},
    {"rstrip", strip<kRight>},
    {"split", split<kLeft>},
    {"splitlines", splitlines},
    {"startswith", has_affix<kLeft>},
    {"strip", strip<kLeft, kRight>},
    {"title", recase<Case::kTitle>},
    {"upper", recase<Case::kUpper>},
    {"zfill", zfill},
};

}  // namespace

Builtin find_string_method(std::string_view name) {
  return find_builtin(kMethods, name);
}

}  // namespace weft::jinja
