#include "weft/client/commands/answer.h"

#include <ostream>
#include <stdexcept>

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
  return request;
}

std::string print_answer(const Client& client, const v1::GenerateRequest& request,
                         std::ostream& out) {
  std::string text;
  const auto end_line = [&] {
    if (!text.empty() && !text.ends_with('\n')) out << '\n' << std::flush;
  };
  try {
    client.generate_stream(request, [&](const v1::GenerateResponse& message) {
      for (const v1::Choice& choice : message.choices()) {
        text += choice.text();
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
  return text;
}

}  // namespace weft
