// `weft generate`: streams one answer.
#pragma once

#include <cstdint>
#include <iosfwd>
#include <optional>
#include <string>
#include <vector>

namespace weft {

class Client;

// What is unset is left to the server.
struct GenerateOptions {
  std::string prompt{};
  std::optional<int32_t> max_tokens{};
  std::optional<float> temperature{};
  std::optional<int32_t> top_k{};
  std::optional<float> top_p{};
  std::optional<uint64_t> seed{};
  std::vector<std::string> stop{};
  bool ignore_eos = false;
};

// Writes the new text as it arrives, and ends its last line.
void run_generate(const Client& client, const GenerateOptions& options, std::ostream& out);

}  // namespace weft
