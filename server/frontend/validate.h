// Checks what a client sent, so that nothing past this point can be harmed by it. Everything here
// throws std::invalid_argument, naming the field.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "weft/server/frontend/request.h"
#include "weft/server/frontend/served_model.h"

namespace weft {

// Each stop string costs time for each token, on a thread that all answers share.
inline constexpr int kMaxStopStrings = 256;
inline constexpr int kMaxStopStringBytes = 4096;

const Tokenizer& tokenizer_of(const ServedModel& model);

std::vector<TokenId> checked_token_ids(std::span<const std::int64_t> ids, std::string_view field,
                                       const ServedModel& model);

// Tokenizes the prompt and fills in the model's defaults and a seed.
Job make_job(JobId id, const Request& request, const ServedModel& model);

}  // namespace weft
