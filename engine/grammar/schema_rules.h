// From JSON schemas to rules for values that meet them. The rules may leave out some of those, and
// never take any other. xgrammar's own converter would: it drops what it cannot express.
#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "weft/engine/grammar/conjunction.h"
#include "weft/engine/grammar/json_syntax.h"

namespace weft::grammar {

// The schemas of one grammar share their rules for strings and numbers.
class SchemaRules {
 public:
  SchemaRules(Rules& rules, Effort& effort) : rules_(rules), effort_(effort), syntax_(rules) {}

  // These throw Refusal. A tool's arguments are an object, whatever else their schema allows.
  Term add(std::string_view schema_json) { return add(schema_json, {0}); }
  Term add_arguments(std::string_view schema_json) { return add(schema_json, {0, kOnlyObjects}); }

 private:
  Term add(std::string_view schema_json, const std::vector<SubschemaId>& roots);
  // Declares the rule, which add() defines later: a schema may lead back to itself.
  Term value(const Conjunction& schemas);
  Alternatives ways_of(const Conjunction& schemas);
  Alternatives branches_of(const Conjunction& schemas);
  bool admits(const Conjunction& schemas, const Constant& constant);
  const Automaton& texts_with(const std::string& pattern);
  Term number(const NumberRange& range, bool with_fractions);
  Term string(const Conjunction& schemas, std::set<std::string> patterns = {});
  bool admits_name(const Conjunction& names, const std::string& name);
  Term name_other_than(const Conjunction& names, const std::vector<JsonSyntax::Member>& members);
  Term array(const Conjunction& schemas);
  Term object(const Conjunction& schemas);

  Rules& rules_;
  Effort& effort_;
  JsonSyntax syntax_;
  std::map<std::string, Automaton> patterns_;
  std::map<std::string, Term> scalars_;

  // Of the schema in hand.
  std::map<std::set<SubschemaId>, Term> rule_of_;
  std::vector<std::pair<Conjunction, Term>> values_;
};

}  // namespace weft::grammar
