#include "weft/engine/weights/weight_file.h"

#include <fmt/core.h>

#include <algorithm>

#include "weft/engine/weights/config.h"

namespace weft {

bool stays_inside(std::string_view name) {
  const std::filesystem::path path(name);
  return !name.empty() && path.is_relative() &&
         std::ranges::none_of(name, [](unsigned char c) { return c < ' '; }) &&
         std::ranges::none_of(path, [](const std::filesystem::path& part) {
           return part.empty() || part == "." || part == "..";
         });
}

std::optional<std::string> autogptq_weight_file(const std::filesystem::path& folder) {
  const std::filesystem::path file = folder / "quantize_config.json";
  if (!std::filesystem::exists(file)) return std::nullopt;
  const Config config = Config::read(file);
  const std::string key = "model_file_base_name";
  const auto name = config.get<std::string>(key, "");
  if (name.find('/') != std::string::npos || name.find('\0') != std::string::npos) {
    config.refuse(key, "is not the name of a file in the model's folder");
  }
  if (!name.empty()) return name + ".safetensors";
  // AutoGPTQ saves the config before it notes its default name there.
  const std::optional<int> bits = config.find<int>("bits");
  if (!bits) return std::nullopt;
  return fmt::format("gptq_model-{}bit-{}g.safetensors", *bits, config.get<int>("group_size", -1));
}

}  // namespace weft
