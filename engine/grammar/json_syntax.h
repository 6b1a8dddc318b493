// The rules for JSON's punctuation and strings, whatever the schema.
#pragma once

#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "weft/engine/grammar/rules.h"
#include "weft/engine/grammar/schema.h"

namespace weft::grammar {

// White space is bounded, or a model could write it for ever: a space, or a newline and an indent.
class JsonSyntax {
 public:
  struct Member {
    std::string name{};
    Term value{};
    bool is_required = false;
  };

  struct Object {
    std::vector<Member> members{};  // In the order that they are written in.
    std::optional<Term> further{};  // A name and a value, which may follow any number of times.
    Count count{};
  };

  struct Array {
    std::vector<Term> first_items{};
    std::optional<Term> further{};
    Count count{};
  };

  explicit JsonSyntax(Rules& rules);

  // Takes what with_length() gives.
  Term string(const Automaton& texts);
  Term any_string();
  // Strings that are none of `names`, however either is escaped.
  Term string_other_than(const std::vector<Member>& members);
  Term member(const Term& name, const Term& value);
  Term object(const Object& object);
  Term array(const Array& array);

 private:
  struct Brackets {
    Term gap;
    Terms close;
  };

  Brackets brackets(std::string_view close, const CharSet& followers);
  Term rest_of_list(const Term& element, Count count, const Brackets& brackets);
  Term string_rest();
  Term rest_other_than(std::span<const std::u32string> names, std::size_t done,
                       const CharSet& alphabet);

  Rules& rules_;
  Brackets braces_;
  Brackets squares_;
  std::optional<Term> string_rest_;
};

}  // namespace weft::grammar
