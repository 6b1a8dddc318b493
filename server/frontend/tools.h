// A chat's tools: their checks, and what the template and a grammar get of them. Everything here
// throws InvalidField.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "weft/server/frontend/json.h"
#include "weft/server/frontend/request.h"
#include "weft/server/frontend/served_model.h"

namespace weft {

void check_tool_count(std::size_t count);

// Checks them and the choice among them. A list in OpenAI's form, which is empty for kNone.
Json tools_to_show(const Chat& chat, const ServedModel& model);

// Those that the choice allows.
std::vector<const Tool*> callable_tools(const Chat& chat);

// Of the tool's arguments, for a grammar. It allows only objects.
std::string arguments_schema(const Tool& tool);

// As Mistral's templates demand.
inline constexpr std::size_t kCallIdLength = 9;

// Letters and digits that depend on `source` alone.
std::string call_id_from(std::string_view source);

}  // namespace weft
