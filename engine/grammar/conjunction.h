// The subschemas that one value has to meet at once, and what they ask for together.
#pragma once

#include <compare>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "weft/engine/grammar/schema.h"

namespace weft::grammar {

class Conjunction {
 public:
  // Of none, which any value meets.
  Conjunction(const Schema& schema, Effort& effort) : schema_(&schema), effort_(&effort) {}

  // With all that its $ref and allOf lead to.
  void add(SubschemaId id);
  const std::set<SubschemaId>& ids() const { return ids_; }
  const std::string& path() const;

  // Its first anyOf or oneOf. The methods below this pair ignore those.
  const Subschema* open_choice() const;
  // The ways to take that choice.
  std::vector<Conjunction> branches() const;
  // False also where it cannot be shown.
  bool shares_no_value_with(const Conjunction& other, int depth = 0) const;

  std::vector<const Subschema*> parts() const;
  Types types() const;
  // Those that each enum and const lists. Other keywords may rule out some.
  std::optional<std::vector<const Constant*>> constants() const;
  Count count(Count Subschema::* which) const;
  NumberRange range() const;

  Conjunction item(std::size_t index) const;
  // For a name that is listed nowhere if there is none.
  Conjunction property(const std::optional<std::string>& name) const;
  Conjunction property_names() const;
  std::set<std::string> required() const;

 private:
  void add(SubschemaId id, std::set<SubschemaId>& seen);
  std::vector<const Constants*> choices() const;
  bool shares_no_constant_with(const Conjunction& other) const;

  const Schema* schema_;
  Effort* effort_;
  std::set<SubschemaId> ids_;
};

}  // namespace weft::grammar
