#include <algorithm>
#include <charconv>
#include <functional>
#include <utility>
#include <vector>

#include "weft/engine/text/jinja/access.h"
#include "weft/engine/text/jinja/error.h"
#include "weft/engine/text/jinja/filters.h"
#include "weft/engine/text/jinja/operators.h"
#include "weft/engine/text/jinja/print.h"
#include "weft/engine/text/jinja/unicode.h"

namespace weft::jinja {
namespace {

using enum Value::Kind;

// Follows a path such as "function.name" or "calls.0". Without one, the item itself.
Value follow(Value item, const Value& path, Sandbox& sandbox) {
  sandbox.step();
  if (!path.is_given()) return item;
  if (!path.is(kString)) return get_item(item, path, sandbox);
  sandbox.read(path.as_string().size());
  for (std::string_view rest = path.as_string();;) {
    const std::string_view part = rest.substr(0, rest.find('.'));
    uint32_t index = 0;
    const auto [end, error] = std::from_chars(part.data(), part.data() + part.size(), index);
    const bool numeric = error == std::errc() && end == part.data() + part.size();
    item = get_item(item, numeric ? Value::integer(index) : Value::string(part), sandbox);
    if (part.size() == rest.size()) return item;
    rest.remove_prefix(part.size() + 1);
  }
}

struct Keyed {
  Value key;
  Value item;
};

// Each item with what it is compared by.
std::vector<Keyed> with_keys(const Value& collection, const Value& path,
                             const Value& case_sensitive, Sandbox& sandbox) {
  const Items items = iterate(collection, sandbox);
  sandbox.allocate(items.size() * sizeof(Keyed));
  std::vector<Keyed> keyed;
  keyed.reserve(items.size());
  for (const Value& item : items) {
    const Value key = follow(item, path, sandbox);
    const bool fold = key.is(kString) && !case_sensitive.truthy();
    keyed.push_back({fold ? change_case(key.as_string(), Case::kLower, sandbox) : key, item});
  }
  return keyed;
}

auto by_key(bool descending, Sandbox& sandbox) {
  return [descending, &sandbox](const Keyed& a, const Keyed& b) {
    return descending ? less(b.key, a.key, sandbox) : less(a.key, b.key, sandbox);
  };
}

Value sorted(std::vector<Keyed> keyed, const Value& reverse, Sandbox& sandbox) {
  std::ranges::stable_sort(keyed, by_key(reverse.truthy(), sandbox));
  ListBuilder out(sandbox);
  for (const Keyed& entry : keyed) out.add(entry.item);
  return out.finish();
}

Value sort(const Call& call) {
  const auto [reverse, case_sensitive, path] =
      call.arguments.bind("reverse", "case_sensitive", "attribute");
  if (path.is(kString) && find_first(path.as_string(), ",", call.sandbox) != std::string::npos) {
    fail("sorting by several attributes is not supported");
  }
  return sorted(with_keys(call.subject, path, case_sensitive, call.sandbox), reverse, call.sandbox);
}

Value dictsort(const Call& call) {
  const auto [case_sensitive, by_value, reverse] =
      call.arguments.bind("case_sensitive", "by", "reverse");
  const std::string_view by = by_value.is_given() ? by_value.as_string() : "key";
  if (by != "key" && by != "value") fail("a dict is sorted by 'key' or by 'value'");
  const Value pairs = entry_pairs(call.subject, kList, call.sandbox);
  return sorted(with_keys(pairs, Value::integer(by == "key" ? 0 : 1), case_sensitive, call.sandbox),
                reverse, call.sandbox);
}

std::vector<Keyed> keyed_subject(const Call& call) {
  const auto [case_sensitive, path] = call.arguments.bind("case_sensitive", "attribute");
  return with_keys(call.subject, path, case_sensitive, call.sandbox);
}

template <bool Largest>
Value extreme(const Call& call) {
  const std::vector<Keyed> keyed = keyed_subject(call);
  if (keyed.empty()) return {};
  return std::ranges::min_element(keyed, by_key(Largest, call.sandbox))->item;
}

Value unique(const Call& call) {
  std::vector<Value> seen;
  for (const Keyed& entry : keyed_subject(call)) {
    if (find_entry(seen, entry.key, call.sandbox) != nullptr) continue;
    set_entry(seen, entry.key, entry.item, call.sandbox);
  }
  ListBuilder out(call.sandbox);
  for (size_t i = 1; i < seen.size(); i += 2) out.add(seen[i]);
  return out.finish(kIterator);
}

Value sum(const Call& call) {
  const auto [path, start] = call.arguments.bind("attribute", "start");
  Value total = start.is_defined() ? start : Value::integer(0);
  for (const Value& item : iterate(call.subject, call.sandbox)) {
    total = operate(Operator::kAdd, total, follow(item, path, call.sandbox), call.sandbox);
  }
  return total;
}

Value join(const Call& call) {
  const auto [separator_value, path] = call.arguments.bind("d", "attribute");
  const std::string_view separator = to_text(separator_value, call.sandbox);
  TextBuilder out(call.sandbox);
  std::string_view gap;
  for (const Value& item : iterate(call.subject, call.sandbox)) {
    out.add(std::exchange(gap, separator));
    print(follow(item, path, call.sandbox), out);
  }
  return out.finish();
}

// The filter or test that the argument at `position` names, to run with the arguments after it.
auto named_at(const Call& call, size_t position, Builtin (*find)(std::string_view)) {
  const std::string_view name = call.arguments.positional[position].as_string();
  const Builtin run = find(name);
  if (run == nullptr) fail("the filter or test '{:.100}' is not supported", name);
  const Arguments rest{call.arguments.positional.subspan(position + 1), call.arguments.named};
  return [run, rest, &sandbox = call.sandbox](const Value& item) {
    const Sandbox::Level level(sandbox);
    return run({item, rest, sandbox});
  };
}

// The lazy filters take anything false, even none, for an empty list.
Items items_if_true(const Call& call) {
  return call.subject.truthy() ? iterate(call.subject, call.sandbox) : Items();
}

Value map(const Call& call) {
  ListBuilder out(call.sandbox);
  if (!call.arguments.positional.empty()) {
    const auto filter = named_at(call, 0, find_filter);
    for (const Value& item : items_if_true(call)) out.add(filter(item));
    return out.finish(kIterator);
  }
  const auto [path, otherwise] = call.arguments.bind("attribute", "default");
  if (!path.is_given()) fail("'map' needs a filter or an attribute");
  for (const Value& item : items_if_true(call)) {
    const Value found = follow(item, path, call.sandbox);
    out.add(!found.is_defined() && otherwise.is_given() ? otherwise : found);
  }
  return out.finish(kIterator);
}

template <bool Keep, bool ByAttribute>
Value select(const Call& call) {
  const Items given = call.arguments.positional;
  if (ByAttribute && given.empty()) fail("the name of an attribute is missing");
  const Value path = ByAttribute ? given[0] : Value();
  const size_t position = ByAttribute ? 1 : 0;
  std::function<Value(const Value&)> test = [](const Value& item) { return item; };
  if (given.size() > position) test = named_at(call, position, find_test);
  ListBuilder out(call.sandbox);
  for (const Value& item : items_if_true(call)) {
    if (test(follow(item, path, call.sandbox)).truthy() == Keep) out.add(item);
  }
  return out.finish(kIterator);
}

Value list(const Call& call) {
  call.arguments.bind();
  return Value::collection(kList, iterate(call.subject, call.sandbox));
}

template <int Index>
Value item_at(const Call& call) {
  call.arguments.bind();
  return get_item(call.subject.is(kString) ? call.subject : list(call), Value::integer(Index),
                  call.sandbox);
}

Value reverse(const Call& call) {
  call.arguments.bind();
  const bool text = call.subject.is(kString);
  const Value reversed = get_slice(text ? call.subject : list(call), Value::none(), Value::none(),
                                   Value::integer(-1), call.sandbox);
  if (text || call.subject.is(kIterator)) return reversed;
  return Value::collection(kIterator, reversed.items());
}

Value count(const Call& call) {
  call.arguments.bind();
  return Value::integer(length(call.subject, call.sandbox));
}

Value items(const Call& call) {
  call.arguments.bind();
  if (!call.subject.is_defined()) return Value::collection(kIterator, {});
  return entry_pairs(call.subject, kIterator, call.sandbox);
}

constexpr NamedBuiltin kFilters[] = {
    {"count", count},
    {"dictsort", dictsort},
    {"first", item_at<0>},
    {"items", items},
    {"join", join},
    {"last", item_at<-1>},
    {"length", count},
    {"list", list},
    {"map", map},
    {"max", extreme<true>},
    {"min", extreme<false>},
    {"reject", select<false, false>},
    {"rejectattr", select<false, true>},
    {"reverse", reverse},
    {"select", select<true, false>},
    {"selectattr", select<true, true>},
    {"sort", sort},
    {"sum", sum},
    {"unique", unique},
};

}  // namespace

Builtin find_collection_filter(std::string_view name) {
  return find_builtin(kFilters, name);
}

}  // namespace weft::jinja
