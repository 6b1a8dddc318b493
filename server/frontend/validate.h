// Checks what a client sent, so that nothing past this point can be harmed by it. Everything here
// throws InvalidField.
#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "weft/server/frontend/request.h"
#include "weft/server/frontend/served_model.h"

namespace weft {

template <typename... Args>
void require_of(std::string_view field, bool condition, fmt::format_string<Args...> message,
                Args&&... args) {
  if (!condition) throw InvalidField(field, fmt::format(message, std::forward<Args>(args)...));
}

std::uint64_t random_bits();

// For a `field` that holds text.
const Tokenizer& tokenizer_for(std::string_view field, const ServedModel& model);

std::vector<TokenId> checked_token_ids(std::span<const std::int64_t> ids, std::string_view field,
                                       const ServedModel& model);

// Those of all prompts. It takes constant time.
int checked_choices(const Request& request);

// All of a job but its id, prompt and seed, with the model's defaults filled in.
Job job_settings(const Request& request, const ServedModel& model);

}  // namespace weft
