// Checks what a request asks of its answer, and writes it as a grammar. Takes under a second.
#pragma once

#include <cstddef>
#include <optional>
#include <stdexcept>
#include <string>

#include "weft/engine/grammar/grammar_spec.h"

namespace weft {

namespace grammar {
class TokenTable;
}

// The request's fault, found while translating or by a matcher.
class GrammarError : public std::invalid_argument {
 public:
  GrammarError(std::string field, const std::string& message)
      : std::invalid_argument(message), field_(std::move(field)) {}

  const std::string& field() const { return field_; }

 private:
  std::string field_;
};

struct Translation {
  std::string ebnf{};
  std::size_t states_times_rules = 0;
  std::string field{};  // The request's, for an error about the whole grammar.
  std::optional<std::string> reasoning_end{};  // As the token table spells it.
  bool starts_in_reasoning = false;
  bool is_slow_to_compile = false;  // Seconds, where most take a tenth of one.
};

// Throws GrammarError.
Translation translate(const GrammarSpec& spec, const grammar::TokenTable& tokens);

// Equal only for equal specs.
std::string key_of(const GrammarSpec& spec);

}  // namespace weft
