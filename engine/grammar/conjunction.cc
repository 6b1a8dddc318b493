#include "weft/engine/grammar/conjunction.h"

#include <algorithm>

namespace weft::grammar {

void Conjunction::add(SubschemaId id) {
  std::set<SubschemaId> seen;
  add(id, seen);
}

void Conjunction::add(SubschemaId id, std::set<SubschemaId>& seen) {
  effort_->spend(2);
  if (!seen.insert(id).second) return;
  const Subschema& subschema = (*schema_)[id];
  if (subschema.constrains || !subschema.branches.empty()) ids_.insert(id);
  for (const SubschemaId inner : subschema.all_of) add(inner, seen);
}

const std::string& Conjunction::path() const {
  return (*schema_)[ids_.empty() ? 0 : *ids_.rbegin()].path;
}

const Subschema* Conjunction::open_choice() const {
  for (const Subschema* part : parts()) {
    if (!part->branches.empty()) return part;
  }
  return nullptr;
}

std::vector<Conjunction> Conjunction::branches() const {
  const Subschema* choice = open_choice();
  std::vector<Conjunction> branches;
  for (const SubschemaId id : choice->branches) {
    effort_->spend(ids_.size());
    Conjunction& branch = branches.emplace_back(*this);
    branch.ids_.erase(static_cast<SubschemaId>(choice - schema_->data()));
    branch.add(id);
  }
  return branches;
}

bool Conjunction::shares_no_value_with(const Conjunction& other, int depth) const {
  constexpr int kDeepest = 6;
  const Types common = types() & other.types();
  if (common == 0 || shares_no_constant_with(other)) return true;
  if (depth == kDeepest) return false;
  if (common == kObject) {
    std::set<std::string> names = required();
    names.merge(other.required());
    const auto tells_apart = [&](const std::string& name) {
      return property(name).shares_no_value_with(other.property(name), depth + 1);
    };
    if (std::ranges::any_of(names, tells_apart)) return true;
  }
  if (open_choice() == nullptr) {
    return other.open_choice() != nullptr && other.shares_no_value_with(*this, depth);
  }
  return std::ranges::all_of(branches(), [&](const Conjunction& branch) {
    return branch.shares_no_value_with(other, depth + 1);
  });
}

// Equal objects and arrays can differ as text.
bool Conjunction::shares_no_constant_with(const Conjunction& other) const {
  for (const Constants* ours : choices()) {
    for (const Constants* theirs : other.choices()) {
      effort_->spend(ours->size());
      const auto may_be_shared = [&](const auto& entry) {
        return (entry.second.type & (kArray | kObject)) != 0 || theirs->contains(entry.first);
      };
      if (std::ranges::none_of(*ours, may_be_shared)) return true;
    }
  }
  return false;
}

std::vector<const Subschema*> Conjunction::parts() const {
  effort_->spend(ids_.size());
  std::vector<const Subschema*> parts;
  parts.reserve(ids_.size());
  for (const SubschemaId id : ids_) parts.push_back(&(*schema_)[id]);
  return parts;
}

Types Conjunction::types() const {
  Types types = kAnyType;
  for (const Subschema* part : parts()) types &= part->types.value_or(kAnyType);
  for (const Constants* constants : choices()) {
    effort_->spend(constants->size() / 8);
    Types listed = 0;
    for (const auto& [key, constant] : *constants) listed |= constant.type;
    types &= listed;
  }
  return types;
}

std::vector<const Constants*> Conjunction::choices() const {
  std::vector<const Constants*> choices;
  for (const Subschema* part : parts()) {
    for (const Constants& constants : part->choices) choices.push_back(&constants);
  }
  return choices;
}

std::optional<std::vector<const Constant*>> Conjunction::constants() const {
  const std::vector<const Constants*> lists = choices();
  if (lists.empty()) return std::nullopt;
  std::vector<const Constant*> common;
  for (const auto& entry : *lists.front()) {
    effort_->spend(lists.size() * (1 + entry.first.size() / 16));
    const auto has_it = [&](const Constants* list) { return list->contains(entry.first); };
    if (std::ranges::all_of(lists, has_it)) common.push_back(&entry.second);
  }
  return common;
}

Count Conjunction::count(Count Subschema::* which) const {
  Count count;
  for (const Subschema* part : parts()) {
    count = {std::max(count.min, (part->*which).min), std::min(count.max, (part->*which).max)};
  }
  return count;
}

NumberRange Conjunction::range() const {
  NumberRange all;
  for (const Subschema* part : parts()) {
    const auto& [bounds, divisors] = part->range;
    effort_->spend(8 * bounds.size());
    all.bounds.insert(all.bounds.end(), bounds.begin(), bounds.end());
    all.divisors.insert(all.divisors.end(), divisors.begin(), divisors.end());
  }
  return all;
}

Conjunction Conjunction::item(std::size_t index) const {
  Conjunction item(*schema_, *effort_);
  for (const Subschema* part : parts()) {
    if (index < part->prefix_items.size()) {
      item.add(part->prefix_items[index]);
    } else if (part->items) {
      item.add(*part->items);
    }
  }
  return item;
}

// A name that is listed nowhere is one of property_names(), and so has the pattern.
Conjunction Conjunction::property(const std::optional<std::string>& name) const {
  Conjunction value(*schema_, *effort_);
  for (const Subschema* part : parts()) {
    const auto listed = name ? part->properties.find(*name) : part->properties.end();
    if (listed != part->properties.end()) {
      value.add(listed->second);
    } else if (part->pattern_property) {
      if (!name) value.add(*part->pattern_property);
    } else if (part->additional_properties) {
      value.add(*part->additional_properties);
    }
  }
  return value;
}

Conjunction Conjunction::property_names() const {
  Conjunction names(*schema_, *effort_);
  names.add(kAnyString);
  for (const Subschema* part : parts()) {
    for (const SubschemaId id : part->property_names) names.add(id);
  }
  return names;
}

std::set<std::string> Conjunction::required() const {
  std::set<std::string> names;
  for (const Subschema* part : parts()) {
    for (const std::string& name : part->required) {
      effort_->spend(2 + name.size() / 16);
      names.insert(name);
    }
  }
  return names;
}

}  // namespace weft::grammar
