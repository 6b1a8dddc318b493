// A conversation as the scripts in scripts/reference write it: the arguments of transformers'
// apply_chat_template.
#pragma once

#include <nlohmann/json.hpp>

#include <string>

#include "weft/engine/text/chat_template.h"

namespace weft::test {

inline std::string render_case(const ChatTemplate& chat, const nlohmann::ordered_json& arguments) {
  const auto optional = [&](const char* key) {
    return arguments.contains(key) ? &arguments[key] : nullptr;
  };
  return chat.render(arguments.at("messages"),
                     {.add_generation_prompt = arguments.value("add_generation_prompt", true),
                      .continue_final_message = arguments.value("continue_final_message", false),
                      .tools = optional("tools"),
                      .variables = optional("variables")});
}

}  // namespace weft::test
