#include "weft/engine/text/jinja/globals.h"

#include <ctime>
#include <stdexcept>
#include <string>
#include <vector>

#include "weft/engine/text/jinja/access.h"
#include "weft/engine/text/jinja/builtin.h"
#include "weft/engine/text/jinja/error.h"
#include "weft/engine/text/jinja/print.h"
#include "weft/engine/text/jinja/unicode.h"
#include "weft/engine/text/utf8.h"

namespace weft::jinja {
namespace {

using enum Value::Kind;

// As in Jinja's sandbox.
constexpr size_t kLongestRange = 100'000;
constexpr size_t kLongestMessage = 2'000;
constexpr size_t kLongestDate = 256;

// What dict() makes of its arguments.
std::vector<Value>& entries_of(const Call& call) {
  std::vector<Value>& entries = call.sandbox.storage(0);
  const Value source = Arguments{.positional = call.arguments.positional}.bind("source")[0];
  const Value pairs = source.is(kDict) ? entry_pairs(source, kList, call.sandbox) : source;
  for (const Value& entry : iterate(pairs, call.sandbox)) {
    const Items pair = iterate(entry, call.sandbox);
    if (pair.size() != 2) fail("a dict is made of pairs");
    set_entry(entries, pair[0], pair[1], call.sandbox);
  }
  const Items named = call.arguments.named;
  for (size_t i = 0; i < named.size(); i += 2) {
    set_entry(entries, named[i], named[i + 1], call.sandbox);
  }
  return entries;
}

Value range(const Call& call) {
  const auto [first, second, third] = call.arguments.bind("start", "stop", "step");
  const bool has_start = call.arguments.positional.size() > 1;
  const int64_t stop = (has_start ? second : first).as_integer();
  const int64_t step = third.is_defined() ? third.as_integer() : 1;
  if (step == 0) fail("a range's step cannot be zero");
  ListBuilder out(call.sandbox);
  for (int64_t i = has_start ? first.as_integer() : 0; step > 0 ? i < stop : i > stop;) {
    if (out.items().size() == kLongestRange) {
      fail("the range is longer than the limit of {} numbers", kLongestRange);
    }
    out.add(Value::integer(i));
    if (__builtin_add_overflow(i, step, &i)) break;
  }
  return out.finish();
}

// Not an Error: the template's author wrote the message for users, who have no use for a line.
Value raise_exception(const Call& call) {
  const std::string_view message = to_text(call.arguments.bind("message")[0], call.sandbox);
  throw std::invalid_argument(std::string(char_range(message, 0, kLongestMessage, call.sandbox)));
}

Value strftime_now(const Call& call) {
  const std::string_view format = call.arguments.bind("format")[0].as_string();
  call.sandbox.step(kLongestDate + format.size());
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  // The space tells an empty result from one that does not fit.
  std::string date(kLongestDate, '\0');
  date.resize(std::strftime(date.data(), date.size(), (" " + std::string(format)).c_str(), &local));
  if (date.empty()) fail("the date is longer than the limit of {} bytes", kLongestDate);
  return call.sandbox.string(take_text(date).substr(1));
}

constexpr NamedBuiltin kGlobals[] = {
    {"dict", [](const Call& call) { return Value::collection(kDict, entries_of(call)); }},
    {"namespace", [](const Call& call) { return Value::attributes(entries_of(call)); }},
    {"raise_exception", raise_exception},
    {"range", range},
    {"strftime_now", strftime_now},
};

}  // namespace

Value find_global(std::string_view name, Sandbox& sandbox) {
  const Builtin global = find_builtin(kGlobals, name);
  if (global == nullptr) return Value::undefined(name);
  return sandbox.function([global, &sandbox](const Arguments& arguments) {
    return global({Value(), arguments, sandbox});
  });
}

}  // namespace weft::jinja
