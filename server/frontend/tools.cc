#include "weft/server/frontend/tools.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <random>
#include <set>

#include "weft/engine/answer/call_parser.h"
#include "weft/server/frontend/limits.h"
#include "weft/server/frontend/validate.h"

namespace weft {
namespace {

using Mode = ToolChoice::Mode;

Json parameters_of(const Tool& tool) {
  if (tool.parameters_json.empty()) return parse_json(R"({"type": "object", "properties": {}})");
  const std::string name = fmt::format("parameters of the tool \"{}\"", tool.name);
  Json schema = parse_field("tools", tool.parameters_json, name);
  require_of("tools", schema.is_object() && schema.value("type", Json("object")) == "object",
             "{} must be the JSON schema of an object", name);
  return schema;
}

void check_names(const Chat& chat) {
  check_tool_count(chat.tools.size());
  std::set<std::string_view> names;
  for (const Tool& tool : chat.tools) {
    require_of("tools", is_tool_name(tool.name),
               "a name in tools is {}, but must have 1 to {} bytes, no space at its ends, and no "
               "quote, backslash, bracket or control character",
               quote(excerpt(tool.name)), kMaxToolNameBytes);
    require_of("tools", names.insert(tool.name).second, "tools has the name \"{}\" twice",
               tool.name);
  }
  require_of("tool_choice", chat.tool_choice.mode != Mode::kRequired || !names.empty(),
             "tool_choice demands a call, but there are no tools");
  for (const std::string& name : chat.tool_choice.names) {
    if (names.contains(name)) continue;
    throw InvalidField("tool_choice", fmt::format("tool_choice names {}, which is not in tools",
                                                  quote(excerpt(name))));
  }
}

void check_model(const ChatFormat& format) {
  require_of("tools", format.shows_tools,
             "the model's chat template does not take tools; start the server with a "
             "--chat-template that does");
  require_of("tools", format.calls != nullptr,
             "the model's chat template takes tools, but prints calls in no form that Weft knows; "
             "if the model writes one of them, name it with --tool-call-parser");
}

}  // namespace

void check_tool_count(std::size_t count) {
  require_of("tools", count <= kMaxTools, "tools has {} entries, more than the limit of {}", count,
             kMaxTools);
}

Json tools_to_show(const Chat& chat, const ServedModel& model) {
  check_names(chat);
  Json tools = Json::array();
  if (chat.tools.empty() || chat.tool_choice.mode == Mode::kNone) return tools;
  check_model(model.chat_format);
  // Some templates fail without a description or parameters.
  for (const Tool& tool : chat.tools) {
    Json& entry = tools.emplace_back();
    entry["type"] = "function";
    Json& function = entry["function"];
    function["name"] = tool.name;
    function["description"] = tool.description;
    function["parameters"] = parameters_of(tool);
  }
  return tools;
}

std::vector<const Tool*> callable_tools(const Chat& chat) {
  const ToolChoice& choice = chat.tool_choice;
  std::vector<const Tool*> callable;
  if (choice.mode == Mode::kNone) return callable;
  const std::set<std::string_view> allowed(choice.names.begin(), choice.names.end());
  for (const Tool& tool : chat.tools) {
    if (allowed.empty() || allowed.contains(tool.name)) callable.push_back(&tool);
  }
  return callable;
}

std::string arguments_schema(const Tool& tool) {
  Json schema = parameters_of(tool);
  if (tool.parameters_json.empty()) schema["additionalProperties"] = false;
  const auto has = [&](const char* keyword) { return schema.contains(keyword); };
  // These leave the type to other schemas.
  if (std::ranges::none_of(std::array{"$ref", "allOf", "anyOf", "oneOf"}, has)) {
    schema["type"] = "object";
  }
  return schema.dump();
}

std::string call_id_from(std::string_view source) {
  constexpr std::string_view kAlphabet =
      "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
  std::array<std::uint32_t, kCallIdLength> words{};
  std::seed_seq(source.begin(), source.end()).generate(words.begin(), words.end());
  std::string id;
  for (const std::uint32_t word : words) id += kAlphabet[word % kAlphabet.size()];
  return id;
}

}  // namespace weft
