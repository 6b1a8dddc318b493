// From a regular expression to the texts that it matches in Python and in ECMAScript alike.
#pragma once

#include <string_view>

#include "weft/engine/grammar/automaton.h"

namespace weft::grammar {

// Both take valid UTF-8, and throw Refusal.
Automaton texts_matching(std::string_view pattern, Effort& effort);
// As JSON Schema's `pattern`: a match may lie anywhere.
Automaton texts_containing(std::string_view pattern, Effort& effort);

}  // namespace weft::grammar
