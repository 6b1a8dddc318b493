#include "weft/engine/grammar/schema_rules.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <cstdint>
#include <optional>

#include "weft/engine/grammar/regex.h"
#include "weft/engine/grammar/spelling.h"

namespace weft::grammar {
namespace {

// Counting each place of an address up to a maxLength in the thousands would take minutes.
constexpr int kMaxCountedInFormat = 64;

// Without `type`, any value meets `properties` that is no object, but none is meant.
Types meant_types(const Conjunction& schemas) {
  Types of_keywords = 0;
  for (const Subschema* part : schemas.parts()) {
    if (part->types) return schemas.types();
    of_keywords |= part->types_of_keywords;
  }
  return of_keywords == 0 ? kAnyType : of_keywords;
}

std::string pattern_of_format_in(const Subschema& part) {
  return fmt::format("^({})$", part.format_pattern);
}

std::string pattern_other_than(const std::vector<JsonSyntax::Member>& members) {
  std::string pattern = "^";
  for (const JsonSyntax::Member& member : members) {
    pattern += "(?!";
    for (const unsigned char byte : member.name) {
      if (std::ispunct(byte) != 0) pattern += '\\';
      pattern += static_cast<char>(byte);
    }
    pattern += "$)";
  }
  return pattern;
}

}  // namespace

Term SchemaRules::add(std::string_view schema_json, const std::vector<SubschemaId>& roots) {
  const Schema schema = read_schema(schema_json, effort_);
  rule_of_.clear();
  values_.clear();
  Conjunction whole(schema, effort_);
  for (const SubschemaId id : roots) whole.add(id);
  Term root = value(whole);
  for (std::size_t done = 0; done < values_.size();) {
    const auto [schemas, rule] = values_[done++];
    try {
      rules_.define(rule, ways_of(schemas));
    } catch (const PlacedRefusal&) {
      throw;
    } catch (const Refusal& refusal) {
      refuse_at(schemas.path(), refusal.what());
    }
  }

  const std::vector<bool> productive = rules_.productive();
  if (productive[root.rule]) return root;
  const auto is_to_blame = [&](const auto& one) {
    const auto is_false = [](const Subschema* part) { return part->types == Types{0}; };
    return !productive[one.second.rule] && std::ranges::none_of(one.first.parts(), is_false);
  };
  const auto innermost = std::ranges::find_if(values_.rbegin(), values_.rend(), is_to_blame);
  if (innermost != values_.rend() && innermost->first.ids().contains(kOnlyObjects) &&
      (innermost->first.types() & kObject) == 0) {
    refuse_at(innermost->first.path(), "no object is allowed, and a tool's arguments must be one");
  }
  refuse_at(innermost == values_.rend() ? "#" : innermost->first.path(),
            "no value can be written: its keywords rule each other out, it requires itself, or its "
            "bounds need more digits than 20, or 15 with a fraction");
}

Term SchemaRules::value(const Conjunction& schemas) {
  effort_.spend(4 * schemas.ids().size());
  const auto [entry, is_new] = rule_of_.try_emplace(schemas.ids());
  if (is_new) values_.emplace_back(schemas, entry->second = rules_.declare());
  return entry->second;
}

Alternatives SchemaRules::ways_of(const Conjunction& schemas) {
  if (schemas.open_choice() != nullptr) return branches_of(schemas);
  Alternatives ways;
  if (const auto constants = schemas.constants()) {
    const Types types = schemas.types();
    for (const Constant* constant : *constants) {
      if ((types & constant->type) == 0 || !admits(schemas, *constant)) continue;
      ways.push_back({rules_.text(constant->json)});
    }
    return ways;
  }
  const Types types = meant_types(schemas);
  if ((types & kNull) != 0) ways.push_back({rules_.text("null")});
  if ((types & kBoolean) != 0) {
    ways.push_back({rules_.add({{rules_.text("true")}, {rules_.text("false")}})});
  }
  if ((types & kNumber) != 0) ways.push_back({number(schemas.range(), (types & kFraction) != 0)});
  if ((types & kString) != 0) ways.push_back({string(schemas)});
  if ((types & kArray) != 0) ways.push_back({array(schemas)});
  if ((types & kObject) != 0) ways.push_back({object(schemas)});
  return ways;
}

Alternatives SchemaRules::branches_of(const Conjunction& schemas) {
  const Subschema& choice = *schemas.open_choice();
  const std::vector<Conjunction> branches = schemas.branches();
  Alternatives ways;
  for (std::size_t i = 0; i < branches.size(); ++i) {
    for (std::size_t earlier = 0; choice.is_one_of && earlier < i; ++earlier) {
      if (branches[i].shares_no_value_with(branches[earlier])) continue;
      refuse_at(choice.path,
                fmt::format("a value might meet both branch {} and branch {} of oneOf; use anyOf, "
                            "or tell them apart by type or by a required const",
                            earlier, i));
    }
    ways.push_back({value(branches[i])});
  }
  return ways;
}

// A format does not rule out a listed value: our formats leave out rare texts that are valid.
bool SchemaRules::admits(const Conjunction& schemas, const Constant& constant) {
  if ((constant.type & kNumber) != 0) {
    const NumberRange range = schemas.range();
    effort_.spend((range.bounds.size() + range.divisors.size()) * constant.number.text().size());
    return range.holds(constant.number);
  }
  const std::u32string text = code_points(constant.string);
  for (const Subschema* part : schemas.parts()) {
    if ((part->types_of_keywords & constant.type & (kArray | kObject)) != 0) {
      throw Refusal("an object or array in enum or const cannot have further keywords for it");
    }
    if (constant.type != kString) continue;
    if (std::ssize(text) < part->length.min || std::ssize(text) > part->length.max) return false;
    if (!part->pattern) continue;
    effort_.spend(text.size());
    if (!texts_with(*part->pattern).accepts(text)) return false;
  }
  return true;
}

const Automaton& SchemaRules::texts_with(const std::string& pattern) {
  const auto found = patterns_.find(pattern);
  if (found != patterns_.end()) return found->second;
  return patterns_.emplace(pattern, texts_containing(pattern, effort_)).first->second;
}

Term SchemaRules::number(const NumberRange& range, bool with_fractions) {
  Term& rule = scalars_[(with_fractions ? "number " : "integer ") + range.key()];
  if (rule.rule < 0) rule = spell_bare(range.texts(with_fractions, effort_), rules_);
  return rule;
}

Term SchemaRules::string(const Conjunction& schemas, std::set<std::string> patterns) {
  const Count length = schemas.count(&Subschema::length);
  Lengths lengths{length.min, length.max};
  for (const Subschema* part : schemas.parts()) {
    if (part->pattern) patterns.insert(*part->pattern);
    if (part->format_pattern.empty()) continue;
    patterns.insert(pattern_of_format_in(*part));
    lengths.max_before_run = std::max(kMaxCountedInFormat, length.min);
  }
  if (patterns.empty() && length.min == 0 && length.max == kUnbounded) return syntax_.any_string();

  std::string key = fmt::format("string {} {} {}", length.min, length.max, lengths.max_before_run);
  for (const std::string& pattern : patterns) key += fmt::format(" {} {}", pattern.size(), pattern);
  effort_.spend(key.size() / 16);
  Term& rule = scalars_[key];
  if (rule.rule >= 0) return rule;
  Automaton texts = Automaton::of_any_text();
  for (const std::string& pattern : patterns) {
    texts = intersection(texts, texts_with(pattern), effort_);
  }
  return rule = syntax_.string(with_length(texts, lengths, effort_));
}

bool SchemaRules::admits_name(const Conjunction& names, const std::string& name) {
  if (names.open_choice() != nullptr) {
    value(names);  // Refuses a oneOf whose branches overlap.
    return std::ranges::any_of(names.branches(),
                               [&](const Conjunction& one) { return admits_name(one, name); });
  }
  if ((names.types() & kString) == 0) return false;
  const auto is_it = [&](const Constant* one) {
    return one->type == kString && one->string == name;
  };
  const auto constants = names.constants();
  if (constants && std::ranges::none_of(*constants, is_it)) return false;
  const auto has_format = [&](const Subschema* part) {
    return part->format_pattern.empty() ||
           texts_with(pattern_of_format_in(*part)).accepts(code_points(name));
  };
  return admits(names, {.type = kString, .string = name}) &&
         (constants || std::ranges::all_of(names.parts(), has_format));
}

Term SchemaRules::name_other_than(const Conjunction& names,
                                  const std::vector<JsonSyntax::Member>& members) {
  Alternatives ways;
  if (names.open_choice() != nullptr) {
    for (const Conjunction& one : names.branches()) ways.push_back({name_other_than(one, members)});
  } else if (const auto constants = names.constants()) {
    for (const Constant* one : *constants) {
      effort_.spend(members.size() / 8);
      const bool is_listed =
          std::ranges::count(members, one->string, &JsonSyntax::Member::name) > 0;
      if (is_listed || (names.types() & one->type) == 0 || !admits(names, *one)) continue;
      ways.push_back({rules_.text(one->json)});
    }
  } else if ((names.types() & kString) != 0) {
    const auto constrains = [](const Subschema* part) {
      return (part->types_of_keywords & kString) != 0;
    };
    if (std::ranges::none_of(names.parts(), constrains)) return syntax_.string_other_than(members);
    return string(names, {pattern_other_than(members)});
  }
  return rules_.add(std::move(ways));
}

Term SchemaRules::array(const Conjunction& schemas) {
  JsonSyntax::Array array{.count = schemas.count(&Subschema::item_count)};
  std::size_t first = 0;
  bool has_items = false;
  for (const Subschema* part : schemas.parts()) {
    first = std::max(first, part->prefix_items.size());
    has_items |= part->items.has_value();
  }
  for (std::size_t i = 0; i < first; ++i) array.first_items.push_back(value(schemas.item(i)));
  // A tuple ends with its last item, unless the schema speaks of more.
  if (first == 0 || has_items || std::cmp_greater(array.count.min, first)) {
    array.further = value(schemas.item(first));
  }
  return syntax_.array(array);
}

Term SchemaRules::object(const Conjunction& schemas) {
  JsonSyntax::Object object{.count = schemas.count(&Subschema::property_count)};
  const std::set<std::string> required = schemas.required();
  const Conjunction names = schemas.property_names();
  std::set<std::string_view> listed;
  const auto list = [&](const std::string& name) {
    effort_.spend(2 + name.size() / 16);
    if (!listed.insert(name).second) return;
    const Term rule = admits_name(names, name) ? value(schemas.property(name)) : rules_.add({});
    object.members.push_back({name, rule, required.contains(name)});
  };
  bool lists_properties = false;
  bool speaks_of_others = false;
  bool has_pattern = false;
  for (const Subschema* part : schemas.parts()) {
    std::ranges::for_each(part->property_order, list);
    lists_properties |= part->lists_properties;
    speaks_of_others |= part->additional_properties || part->pattern_property;
    has_pattern |= part->pattern_property.has_value();
  }
  std::ranges::for_each(required, list);
  if (has_pattern && !listed.empty()) {
    throw Refusal("patternProperties cannot go with properties or required");
  }

  // An object that lists its properties has no others, unless the schema speaks of them.
  const Conjunction other = schemas.property(std::nullopt);
  const bool needs_others = std::cmp_greater(object.count.min, listed.size());
  if (other.types() != 0 && (!lists_properties || speaks_of_others || needs_others)) {
    if (std::cmp_greater(object.count.min, listed.size() + 1)) {
      throw Refusal("minProperties cannot ask for more than one property that is not listed");
    }
    const Term name = listed.empty() ? value(names) : name_other_than(names, object.members);
    object.further = syntax_.member(name, value(other));
  }
  return syntax_.object(object);
}

}  // namespace weft::grammar
