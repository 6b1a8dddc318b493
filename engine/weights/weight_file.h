// The name that AutoGPTQ gives a model's one file of weights.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace weft {

// As the folder's quantize_config.json implies it, whether or not that file of weights is there.
std::optional<std::string> autogptq_weight_file(const std::filesystem::path& folder);

}  // namespace weft
