// Where a checkpoint keeps its chat templates and the special tokens that they print.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>

namespace weft {

// All three throw std::runtime_error.

// By name, such as "default" and "tool_use". Empty if the checkpoint has none.
std::map<std::string, std::string> read_chat_templates(const std::filesystem::path& folder);

// By variable, such as "bos_token".
std::map<std::string, std::string> read_special_tokens(const std::filesystem::path& folder);

// The template that the value of --chat-template names, or is.
std::string read_template_argument(std::string_view argument);

}  // namespace weft
