// What a checkpoint says about generating from it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace weft {

// A sampling key is set only if the checkpoint has it.
struct GenerationDefaults {
  std::vector<int32_t> eos_token_ids{};
  std::optional<float> temperature{};
  std::optional<int32_t> top_k{};
  std::optional<float> top_p{};
  std::optional<float> min_p{};
  std::optional<float> repetition_penalty{};
  // Keys that would change answers but are not applied, as `key=value` for a number.
  std::vector<std::string> unapplied{};
};

// Reads FOLDER/generation_config.json, else config.json. Throws std::runtime_error if the file is
// damaged or a value is out of range.
GenerationDefaults read_generation_defaults(const std::filesystem::path& folder);

}  // namespace weft
