// OpenAI's fields for tools and their calls. Everything here throws InvalidField.
#pragma once

#include "weft/server/frontend/request.h"
#include "weft/server/http/fields.h"

namespace weft::http {

// tools, tool_choice and parallel_tool_calls.
void read_tool_fields(Fields& fields, Chat& chat);

// Rewrites a message's tool_calls with the usual keys in the usual order. Templates print them as
// they are, and clients reorder them and add their own.
void normalize_calls(const Field& calls);

}  // namespace weft::http
