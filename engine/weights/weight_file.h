// The names of files that a checkpoint chooses for itself.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace weft {

// Whether `name` is a relative path that only leads down.
bool stays_inside(std::string_view name);

// As the folder's quantize_config.json implies it, whether or not that file of weights is there.
std::optional<std::string> autogptq_weight_file(const std::filesystem::path& folder);

}  // namespace weft
