#include "weft/engine/text/jinja/access.h"

#include <algorithm>
#include <cstdint>
#include <optional>

#include "weft/engine/text/jinja/arguments.h"
#include "weft/engine/text/jinja/error.h"
#include "weft/engine/text/jinja/methods.h"
#include "weft/engine/text/jinja/operators.h"
#include "weft/engine/text/jinja/unicode.h"
#include "weft/engine/text/utf8.h"

namespace weft::jinja {
namespace {

using enum Value::Kind;

std::optional<Value> loop_attribute(const Loop& loop, std::string_view name, Sandbox& sandbox) {
  const size_t index = loop.index;
  if (name == "index0") return Value::integer(index);
  if (name == "index") return Value::integer(index + 1);
  if (name == "first") return Value::boolean(index == 0);
  if (name == "last") return Value::boolean(!loop.has(index + 1));
  if (name == "length") return Value::integer(loop.length());
  if (name == "revindex") return Value::integer(loop.length() - index);
  if (name == "revindex0") return Value::integer(loop.length() - index - 1);
  if (name == "depth") return Value::integer(1);
  if (name == "depth0") return Value::integer(0);
  if (name == "previtem" && index > 0) return loop.items[index - 1];
  if (name == "nextitem" && loop.has(index + 1)) return loop.items[index + 1];
  if (name == "changed") fail("loop.changed is not supported");
  if (name != "cycle") return std::nullopt;
  return sandbox.function([index](const Arguments& arguments) {
    if (arguments.positional.empty()) fail("loop.cycle needs values to cycle through");
    return arguments.positional[index % arguments.positional.size()];
  });
}

std::optional<Value> find_attribute(const Value& owner, std::string_view name, Sandbox& sandbox) {
  if (owner.is(kLoop)) return loop_attribute(owner.as_loop(), name, sandbox);
  if (!owner.is(kNamespace)) return find_method(owner, name, sandbox);
  const Value* value = find_entry(owner.as_attributes(), Value::string(name), sandbox);
  return value == nullptr ? std::nullopt : std::optional(*value);
}

std::optional<Value> find_item(const Value& owner, const Value& key, Sandbox& sandbox) {
  if (owner.is(kDict)) {
    const Value* value = find_entry(owner.items(), key, sandbox);
    return value == nullptr ? std::nullopt : std::optional(*value);
  }
  if (!key.is_integral() || !(owner.is_array() || owner.is(kString))) return std::nullopt;
  int64_t index = key.as_integer();
  if (index < 0) index += static_cast<int64_t>(length(owner, sandbox));
  if (index < 0) return std::nullopt;
  const auto position = static_cast<size_t>(index);
  if (owner.is_array()) {
    return position < owner.items().size() ? std::optional(owner.items()[position]) : std::nullopt;
  }
  const std::string_view character = char_range(owner.as_string(), position, position + 1, sandbox);
  return character.empty() ? std::nullopt : std::optional(Value::string(character));
}

struct Slice {
  int64_t start;
  int64_t step;
  int64_t count;
};

Slice resolve_slice(const Value& start, const Value& stop, const Value& step_value, int64_t size) {
  // Any longer step takes one item too, and clamping it keeps the sums below in range.
  const int64_t step =
      step_value.is(kNone) ? 1 : std::clamp(step_value.as_integer(), -size - 1, size + 1);
  if (step == 0) fail("a slice's step cannot be zero");
  const int64_t low = step > 0 ? 0 : -1;
  const int64_t high = low + size;
  const auto bound = [&](const Value& given, int64_t otherwise) {
    if (given.is(kNone)) return otherwise;
    const int64_t index = given.as_integer();
    return std::clamp(index < 0 ? index + size : index, low, high);
  };
  const int64_t first = bound(start, step > 0 ? low : high);
  const int64_t end = bound(stop, step > 0 ? high : low);
  const int64_t count = (end - first + step + (step > 0 ? -1 : 1)) / step;
  return {.start = first, .step = step, .count = std::max<int64_t>(count, 0)};
}

}  // namespace

const Value* find_entry(Items entries, const Value& key, Sandbox& sandbox) {
  for (size_t i = 0; i < entries.size(); i += 2) {
    if (equal(entries[i], key, sandbox)) return &entries[i + 1];
  }
  return nullptr;
}

void set_entry(std::vector<Value>& entries, const Value& key, const Value& value,
               Sandbox& sandbox) {
  if (const Value* found = find_entry(entries, key, sandbox)) {
    entries[found - entries.data()] = value;
    return;
  }
  sandbox.allocate(2 * sizeof(Value));
  entries.insert(entries.end(), {key, value});
}

Value get_attribute(const Value& owner, std::string_view name, Sandbox& sandbox) {
  if (!owner.is_defined()) owner.refuse("something that has attributes");
  if (const auto attribute = find_attribute(owner, name, sandbox)) return *attribute;
  return find_item(owner, Value::string(name), sandbox).value_or(Value::undefined(name));
}

Value get_item(const Value& owner, const Value& key, Sandbox& sandbox) {
  if (!owner.is_defined()) owner.refuse("something that has items");
  if (const auto item = find_item(owner, key, sandbox)) return *item;
  if (!key.is(kString)) return {};
  const std::string_view name = key.as_string();
  return find_attribute(owner, name, sandbox).value_or(Value::undefined(name));
}

Value get_slice(const Value& owner, const Value& start, const Value& stop, const Value& step,
                Sandbox& sandbox) {
  if (!owner.is_array() && !owner.is(kString)) owner.refuse("a list or a string to slice");
  const Slice slice =
      resolve_slice(start, stop, step, static_cast<int64_t>(length(owner, sandbox)));
  if (slice.step == 1) {
    return owner.is_array()
               ? Value::collection(owner.kind(), owner.items().subspan(slice.start, slice.count))
               : Value::string(char_range(owner.as_string(), slice.start, slice.start + slice.count,
                                          sandbox));
  }
  const Items items = iterate(owner, sandbox);
  const auto item = [&](int64_t i) { return items[slice.start + i * slice.step]; };
  if (owner.is_array()) {
    ListBuilder out(sandbox);
    for (int64_t i = 0; i < slice.count; ++i) out.add(item(i));
    return out.finish(owner.kind());
  }
  TextBuilder out(sandbox);
  for (int64_t i = 0; i < slice.count; ++i) out.add(item(i).as_string());
  return out.finish();
}

bool is_iterable(const Value& value) {
  return !value.is_defined() || value.is(kString) || value.is_array() || value.is(kIterator) ||
         value.is(kDict);
}

Items iterate(const Value& value, Sandbox& sandbox) {
  if (!is_iterable(value)) value.refuse("something to loop over");
  if (!value.is_defined()) return {};
  if (value.is_array() || value.is(kIterator)) return value.items();
  ListBuilder out(sandbox);
  if (value.is(kDict)) {
    for (size_t i = 0; i < value.items().size(); i += 2) out.add(value.items()[i]);
  } else {
    for (std::string_view rest = value.as_string(); !rest.empty();) {
      out.add(Value::string(first_char(rest)));
      take_char(rest);
    }
  }
  return out.finish().items();
}

size_t length(const Value& value, Sandbox& sandbox) {
  switch (value.kind()) {
    case kUndefined:
      return 0;
    case kString:
      return count_chars(value.as_string(), sandbox);
    case kList:
    case kTuple:
      return value.items().size();
    case kDict:
      return value.items().size() / 2;
    case kLoop:
      return value.as_loop().length();
    default:
      value.refuse("something that has a length");
  }
}

Value entry_pairs(const Value& dict, Kind kind, Sandbox& sandbox) {
  if (!dict.is(kDict)) dict.refuse("a dict");
  ListBuilder out(sandbox);
  for (size_t i = 0; i < dict.items().size(); i += 2) {
    out.add(Value::collection(kTuple, dict.items().subspan(i, 2)));
  }
  return out.finish(kind);
}

}  // namespace weft::jinja
