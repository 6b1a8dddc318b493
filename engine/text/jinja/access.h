// Reaching into values: attributes, items, slices and iteration.
#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

#include "weft/engine/text/jinja/sandbox.h"

namespace weft::jinja {

// `entries` are keys and values by turns. Null if the key is not among them.
const Value* find_entry(Items entries, const Value& key, Sandbox& sandbox);
void set_entry(std::vector<Value>& entries, const Value& key, const Value& value, Sandbox& sandbox);

// `owner.name` and `owner[key]`. Each falls back on the other, so a dict's `.items` is its method
// even if it has such a key. What is missing is undefined, but reaching into that is an Error.
Value get_attribute(const Value& owner, std::string_view name, Sandbox& sandbox);
Value get_item(const Value& owner, const Value& key, Sandbox& sandbox);

Value get_slice(const Value& owner, const Value& start, const Value& stop, const Value& step,
                Sandbox& sandbox);

// What `for` visits: a string's characters, a dict's keys, and nothing of what is undefined.
Items iterate(const Value& value, Sandbox& sandbox);
bool is_iterable(const Value& value);
size_t length(const Value& value, Sandbox& sandbox);

// A dict's entries as tuples.
Value entry_pairs(const Value& dict, Kind kind, Sandbox& sandbox);

}  // namespace weft::jinja
