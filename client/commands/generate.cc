#include "weft/client/commands/generate.h"

#include "weft/client/client.h"

namespace weft {

void run_generate(const Client& client, const GenerateOptions& options, std::ostream& out) {
  v1::GenerateRequest request = request_with(options.answer);
  request.set_text(options.prompt);
  print_answer(client, request, out);
}

}  // namespace weft
