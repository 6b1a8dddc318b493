#include "weft/engine/text/jinja/methods.h"

#include <algorithm>

#include "weft/engine/text/jinja/access.h"
#include "weft/engine/text/jinja/error.h"
#include "weft/engine/text/jinja/operators.h"

namespace weft::jinja {
namespace {

using enum Value::Kind;

Value get(const Call& call) {
  const auto [key, otherwise] = call.arguments.bind("key", "default");
  if (const Value* found = find_entry(call.subject.items(), key, call.sandbox)) return *found;
  return call.arguments.positional.size() == 2 ? otherwise : Value::none();
}

// The keys for 0, the values for 1.
template <size_t First>
Value every_other(const Call& call) {
  call.arguments.bind();
  ListBuilder out(call.sandbox);
  const Items entries = call.subject.items();
  for (size_t i = First; i < entries.size(); i += 2) out.add(entries[i]);
  return out.finish();
}

Value items(const Call& call) {
  call.arguments.bind();
  return entry_pairs(call.subject, kList, call.sandbox);
}

Value copy(const Call& call) {
  call.arguments.bind();
  return call.subject;
}

auto equals_argument(const Call& call) {
  return [&call, wanted = call.arguments.bind("value")[0]](const Value& item) {
    return equal(item, wanted, call.sandbox);
  };
}

Value count(const Call& call) {
  return Value::integer(std::ranges::count_if(call.subject.items(), equals_argument(call)));
}

Value index(const Call& call) {
  const Items all = call.subject.items();
  const auto found = std::ranges::find_if(all, equals_argument(call));
  if (found == all.end()) fail("the value is not in the list");
  return Value::integer(found - all.begin());
}

constexpr NamedBuiltin kDictMethods[] = {
    {"copy", copy},
    {"get", get},
    {"items", items},
    {"keys", every_other<0>},
    {"values", every_other<1>},
};
constexpr NamedBuiltin kListMethods[] = {{"copy", copy}, {"count", count}, {"index", index}};
constexpr std::string_view kDictChanges[] = {"clear", "pop", "popitem", "setdefault", "update"};

}  // namespace

std::optional<Value> find_method(const Value& owner, std::string_view name, Sandbox& sandbox) {
  if (owner.is(kDict) && std::ranges::count(kDictChanges, name) > 0) return Value::undefined(name);
  const Builtin method = owner.is(kDict)     ? find_builtin(kDictMethods, name)
                         : owner.is_array()  ? find_builtin(kListMethods, name)
                         : owner.is(kString) ? find_string_method(name)
                                             : nullptr;
  if (method == nullptr) return std::nullopt;
  return sandbox.function([method, owner, &sandbox](const Arguments& arguments) {
    return method({owner, arguments, sandbox});
  });
}

}  // namespace weft::jinja
