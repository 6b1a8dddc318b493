// Writes tokens' log-probabilities in OpenAI's two forms.
#pragma once

#include <span>
#include <string>

#include "weft/server/frontend/request.h"
#include "weft/server/frontend/served_model.h"

namespace weft::http {

// Each appends the JSON value of a choice's "logprobs".
void append_completion_logprobs(std::string& out, std::span<const AnswerToken> tokens,
                                const ServedModel& model);
void append_chat_logprobs(std::string& out, std::span<const AnswerToken> tokens,
                          const ServedModel& model);

}  // namespace weft::http
