// The fields that say what an answer's text must be: OpenAI's response_format, and vLLM's.
#pragma once

#include <optional>

#include "weft/engine/grammar/grammar_spec.h"
#include "weft/server/http/fields.h"

namespace weft::http {

// Nothing for free text. Throws InvalidField, as for two formats at once.
std::optional<GrammarSpec> read_format(Fields& fields);

}  // namespace weft::http
