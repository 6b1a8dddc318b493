// `weft generate`: streams one answer.
#pragma once

#include <iosfwd>
#include <string>

#include "weft/client/commands/answer.h"

namespace weft {

struct GenerateOptions {
  std::string prompt{};
  AnswerOptions answer{};
};

void run_generate(const Client& client, const GenerateOptions& options, std::ostream& out);

}  // namespace weft
