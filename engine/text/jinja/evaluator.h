// Runs a parsed template.
#pragma once

#include <string>

#include "weft/engine/text/jinja/sandbox.h"
#include "weft/engine/text/jinja/syntax.h"

namespace weft::jinja {

// `variables` are names and values by turns; of two with one name, the first counts. Throws
// std::invalid_argument: the message of raise_exception, or else the line and the cause.
std::string render(const Program& program, Items variables, Sandbox& sandbox);

}  // namespace weft::jinja
