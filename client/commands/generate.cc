#include "weft/client/commands/generate.h"

#include <ostream>
#include <stdexcept>

#include "weft/client/client.h"

namespace weft {
namespace {

v1::GenerateRequest to_request(const GenerateOptions& options) {
  v1::GenerateRequest request;
  request.set_text(options.prompt);

  v1::Sampling& sampling = *request.mutable_sampling();
  if (options.temperature) sampling.set_temperature(*options.temperature);
  if (options.top_k) sampling.set_top_k(*options.top_k);
  if (options.top_p) sampling.set_top_p(*options.top_p);
  if (options.seed) sampling.set_seed(*options.seed);

  v1::Stopping& stopping = *request.mutable_stopping();
  if (options.max_tokens) stopping.set_max_tokens(*options.max_tokens);
  for (const std::string& stop : options.stop) stopping.add_stop(stop);
  stopping.set_ignore_eos(options.ignore_eos);
  return request;
}

}  // namespace

void run_generate(const Client& client, const GenerateOptions& options, std::ostream& out) {
  bool in_line = false;
  const auto end_line = [&] {
    if (in_line) out << '\n' << std::flush;
  };
  try {
    client.generate_stream(to_request(options), [&](const v1::GenerateResponse& message) {
      for (const v1::Choice& choice : message.choices()) {
        if (!choice.text().empty()) in_line = !choice.text().ends_with('\n');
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
}

}  // namespace weft
