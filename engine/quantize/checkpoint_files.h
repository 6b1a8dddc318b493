// The names of the files in a checkpoint that Weft writes.
#pragma once

#include <algorithm>
#include <filesystem>
#include <string_view>

namespace weft::quantize {

inline constexpr std::string_view kConfigFile = "config.json";
inline constexpr std::string_view kWeightsFile = "model.safetensors";
inline constexpr std::string_view kIndexFile = "model.safetensors.index.json";
inline constexpr std::string_view kTemplatesFolder = "additional_chat_templates";

// Whether it is copied from the source as it is. The name is relative to the checkpoint.
inline bool is_copied_file(const std::filesystem::path& name) {
  constexpr std::string_view kNames[] = {"added_tokens.json",
                                         "chat_template.jinja",
                                         "chat_template.json",
                                         "generation_config.json",
                                         "merges.txt",
                                         "special_tokens_map.json",
                                         "tokenizer.json",
                                         "tokenizer.model",
                                         "tokenizer_config.json",
                                         "vocab.json"};
  return std::ranges::count(kNames, name.native()) > 0 ||
         (name.parent_path() == kTemplatesFolder && name.extension() == ".jinja");
}

inline bool is_checkpoint_file(const std::filesystem::path& name) {
  return name == kConfigFile || name == kIndexFile || is_copied_file(name) ||
         (name.native().starts_with("model") && name.extension() == ".safetensors");
}

}  // namespace weft::quantize
