// Turns an answer's progress into OpenAI's response: one JSON object, or server-sent events.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "weft/server/frontend/answer_buffer.h"
#include "weft/server/frontend/served_model.h"
#include "weft/server/http/errors.h"
#include "weft/server/http/requests.h"

namespace weft::http {

class AnswerWriter {
 public:
  AnswerWriter(const GenerationBody& generation, const ServedModel& model);

  // Each Progress in turn gives the response's next piece.
  Piece write(const Progress& progress);
  Piece write(const ApiError& error) const;

 private:
  std::string whole(const Progress& progress) const;
  std::string events(const Progress& progress);
  // These two write the logprobs of `tokens` and the finish reason of `end`. Either may be null.
  void append_event(std::string& out, int index, std::string_view content, const Delta* tokens,
                    const Delta* end) const;
  void append_choice(std::string& out, int index, std::string_view content, const Delta* tokens,
                     const Delta* end) const;

  const ServedModel& model_;
  AnswerForm form_;
  std::string id_;
  std::string opening_;  // Of every object, up to its first choice.
  std::int64_t roles_to_announce_;
  bool head_sent_ = false;
};

}  // namespace weft::http
