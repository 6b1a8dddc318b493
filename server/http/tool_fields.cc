#include "weft/server/http/tool_fields.h"

#include <nlohmann/json.hpp>

#include <utility>

#include "weft/server/http/unused_fields.h"

namespace weft::http {
namespace {

using Mode = ToolChoice::Mode;

// The inside of {"type": "function", "function": {...}}.
Fields function_of(Fields& wrapper) {
  if (const auto type = wrapper.take("type")) type->one_of({"function"});
  return Fields(wrapper.require("function"));
}

Tool read_tool(const Field& field) {
  Fields wrapper(field);
  Fields function = function_of(wrapper);
  Tool tool{.name = function.require("name").text(),
            .description = function.text("description").value_or(""),
            .strict = function.boolean("strict").value_or(false)};
  if (const auto schema = function.take("parameters")) tool.parameters_json = schema->object();
  for (Fields* fields : {&function, &wrapper}) {
    fields->pass_over(kUnusedInTool);
    fields->refuse_the_rest();
  }
  return tool;
}

// Some clients send the whole tool here.
std::string read_name(Fields wrapper) {
  return function_of(wrapper).require("name").text();
}

Mode mode_named(std::string_view name) {
  if (name == "none") return Mode::kNone;
  return name == "required" ? Mode::kRequired : Mode::kAuto;
}

ToolChoice read_allowed_tools(const Field& field) {
  Fields allowed(field);
  ToolChoice choice{.mode = mode_named(allowed.require("mode").one_of({"auto", "required"}))};
  const Field tools = allowed.require("tools");
  if (tools.list_size() == 0) throw InvalidField(tools.name(), tools.name() + " is empty");
  for (std::size_t i = 0; i < tools.list_size(); ++i) {
    choice.names.push_back(read_name(Fields(tools.at(i))));
  }
  allowed.refuse_the_rest();
  return choice;
}

ToolChoice read_tool_choice(const Field& field) {
  if (field.json().is_string()) {
    return {.mode = mode_named(field.one_of({"auto", "none", "required"}))};
  }
  if (!field.json().is_object()) field.must_be("a string or an object");
  Fields choice(field);
  if (const auto type = choice.take("type"); type && type->json() == "allowed_tools") {
    return read_allowed_tools(choice.require("allowed_tools"));
  }
  return {.mode = Mode::kRequired, .names = {read_name(choice)}, .parallel_calls = false};
}

}  // namespace

void read_tool_fields(Fields& fields, Chat& chat) {
  if (const auto tools = fields.take("tools")) {
    for (std::size_t i = 0; i < tools->list_size(); ++i) {
      chat.tools.push_back(read_tool(tools->at(i)));
    }
  }
  if (const auto choice = fields.take("tool_choice")) chat.tool_choice = read_tool_choice(*choice);
  chat.tool_choice.parallel_calls &= fields.boolean("parallel_tool_calls").value_or(true);
}

void normalize_calls(const Field& calls) {
  for (std::size_t i = 0; i < calls.list_size(); ++i) {
    Fields given(calls.at(i));
    Fields function = function_of(given);
    Json call = Json::object();
    if (const auto id = given.text("id")) call["id"] = *id;
    call["type"] = "function";
    call["function"]["name"] = function.require("name").text();
    const auto arguments = function.take("arguments");
    if (arguments && !arguments->json().is_string() && !arguments->json().is_object()) {
      arguments->must_be("JSON in a string");
    }
    call["function"]["arguments"] = arguments ? std::move(arguments->json()) : Json::object();
    calls.json()[i] = std::move(call);
  }
}

}  // namespace weft::http
