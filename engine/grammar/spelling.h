// The rules for an automaton's texts, in each of the ways that an answer writes them.
#pragma once

#include "weft/engine/grammar/automaton.h"
#include "weft/engine/grammar/rules.h"

namespace weft::grammar {

// Those that a JSON string holds without an escape.
const CharSet& plain_chars();

// As they are.
Term spell_bare(const Automaton& texts, Rules& rules);
// As a whole answer, with its end. These two take what with_length() gives.
Term spell_answer(const Automaton& texts, Rules& rules);
// As the inside of a JSON string, with its closing quote.
Term spell_string_rest(const Automaton& texts, Rules& rules);

}  // namespace weft::grammar
