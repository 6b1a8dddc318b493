#include "weft/client/commands/answer.h"

#include <ostream>
#include <stdexcept>
#include <utility>

#include "weft/client/client.h"

namespace weft {

v1::GenerateRequest request_with(const AnswerOptions& options) {
  v1::GenerateRequest request;
  v1::Sampling& sampling = *request.mutable_sampling();
  if (options.temperature) sampling.set_temperature(*options.temperature);
  if (options.top_k) sampling.set_top_k(*options.top_k);
  if (options.top_p) sampling.set_top_p(*options.top_p);
  if (options.min_p) sampling.set_min_p(*options.min_p);
  if (options.repetition_penalty) sampling.set_repetition_penalty(*options.repetition_penalty);
  sampling.set_presence_penalty(options.presence_penalty);
  sampling.set_frequency_penalty(options.frequency_penalty);
  if (options.seed) sampling.set_seed(*options.seed);

  v1::Stopping& stopping = *request.mutable_stopping();
  if (options.max_tokens) stopping.set_max_tokens(*options.max_tokens);
  stopping.set_min_tokens(options.min_tokens);
  for (const std::string& stop : options.stop) stopping.add_stop(stop);
  stopping.set_ignore_eos(options.ignore_eos);

  if (options.json_schema) request.mutable_response_format()->set_json_schema(*options.json_schema);
  if (options.regex) request.mutable_response_format()->set_regex(*options.regex);
  return request;
}

v1::Choice print_answer(const Client& client, const v1::GenerateRequest& request, std::ostream& out,
                        std::ostream* aside) {
  v1::Choice answer;
  bool is_reasoning = false;
  const auto end_reasoning = [&] {
    if (std::exchange(is_reasoning, false)) *aside << "\n\n" << std::flush;
  };
  const auto end_line = [&] {
    end_reasoning();
    if (!answer.text().empty() && !answer.text().ends_with('\n')) out << '\n' << std::flush;
  };
  try {
    client.generate_stream(request, [&](const v1::GenerateResponse& message) {
      for (const v1::Choice& choice : message.choices()) {
        append(answer, choice);
        if (aside != nullptr && !choice.reasoning().empty()) {
          *aside << choice.reasoning() << std::flush;
          is_reasoning = true;
        }
        if (!choice.text().empty()) end_reasoning();
        out << choice.text();
      }
      return out.flush().good();
    });
  } catch (const RpcError&) {
    end_line();  // The error gets a line of its own.
    throw;
  }
  end_line();
  if (!out) throw std::runtime_error("cannot write the answer: the output is closed or full");
  return answer;
}

}  // namespace weft
