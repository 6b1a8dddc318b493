#include "weft/server/frontend/prompt.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cctype>
#include <utility>

#include "weft/server/frontend/tools.h"
#include "weft/server/frontend/validate.h"

namespace weft {
namespace {

// Null unless `object` is one, and has the key.
Json* member(Json& object, const char* key) {
  const auto found = object.find(key);
  return found == object.end() || found->is_null() ? nullptr : &*found;
}

// A conversation may have begun with another server.
void shorten_id(Json* id) {
  if (id == nullptr || !id->is_string()) return;
  const auto& text = id->get_ref<const std::string&>();
  const auto is_plain = [](unsigned char letter) { return std::isalnum(letter) != 0; };
  if (text.size() != kCallIdLength || !std::ranges::all_of(text, is_plain))
    *id = call_id_from(text);
}

void shorten_ids(Json& message) {
  shorten_id(member(message, "tool_call_id"));
  if (Json* calls = member(message, "tool_calls")) {
    for (Json& call : *calls) shorten_id(member(call, "id"));
  }
}

void adapt(Json& message, const ChatFormat& format) {
  // OpenAI's newer name for the system's role, which few templates know.
  if (Json* role = member(message, "role"); role && *role == "developer") *role = "system";
  // Clients and templates each know one of two names.
  for (const auto& [from, to] :
       {std::pair("reasoning", "reasoning_content"), std::pair("reasoning_content", "reasoning")}) {
    const Json* given = member(message, from);
    if (given != nullptr && member(message, to) == nullptr) message[to] = Json(*given);
  }
  if (format.calls != nullptr && format.calls->demands_short_ids) shorten_ids(message);
}

Json variables_of(const Chat& chat, const ChatFormat& format) {
  Json variables = template_variables("chat_template_kwargs", chat.template_kwargs_json);
  const Json defaults = template_variables("", format.default_template_kwargs);
  for (const auto& [name, value] : defaults.items()) variables.emplace(name, Json(value));
  return variables;
}

}  // namespace

Json template_variables(std::string_view field, std::string_view json) {
  Json variables = json.empty() ? Json::object() : parse_field(field, json);
  require_of(field, variables.is_object(), "{} must be a JSON object", field);
  for (const char* name : {"messages", "add_generation_prompt"}) {
    require_of(field, !variables.contains(name),
               "{} cannot set {}, which is a field of the request", field, name);
  }
  return variables;
}

std::string render_chat(const Chat& chat, const ServedModel& model) {
  require_of("messages", model.tokenizer && model.chat_template,
             "{} has no tokenizer.json, so it takes token ids and no chat", model.name);
  const bool open_turn = chat.add_generation_prompt.value_or(!chat.continue_final_message);
  require_of("continue_final_message", !(open_turn && chat.continue_final_message),
             "continue_final_message cannot go with add_generation_prompt");

  const Json variables = variables_of(chat, model.chat_format);
  const Json tools = tools_to_show(chat, model);
  Json messages = parse_field("messages", chat.messages_json);
  for (Json& message : messages) adapt(message, model.chat_format);
  try {
    return model.chat_template->render(messages,
                                       {.add_generation_prompt = open_turn,
                                        .continue_final_message = chat.continue_final_message,
                                        .tools = &tools,
                                        .variables = &variables});
  } catch (const std::invalid_argument& error) {
    throw InvalidField("messages", error.what());
  }
}

EncodedPrompt encode_prompt(const Prompt& prompt, bool wants_answer, const ServedModel& model) {
  const Chat* chat = std::get_if<Chat>(&prompt);
  const char* field = chat ? "messages" : "prompt";
  const int room = model.max_model_len - (wants_answer ? 1 : 0);
  const char* fault = wants_answer ? "leave no room for an answer in" : "do not fit in";

  EncodedPrompt encoded;
  if (const auto* ids = std::get_if<std::vector<std::int64_t>>(&prompt)) {
    require_of(field, std::ssize(*ids) <= room,
               "the prompt is too long: its {} tokens {} --max-model-len {}", ids->size(), fault,
               model.max_model_len);
    encoded.tokens = checked_token_ids(*ids, field, model);
  } else {
    encoded.text = chat ? render_chat(*chat, model) : std::get<std::string>(prompt);
    const auto tokens =
        tokenizer_for(field, model)
            .encode_within(room, *encoded.text, {.add_special_tokens = chat == nullptr});
    require_of(field, tokens.has_value(),
               "the prompt is too long: its {} bytes make {} tokens or more, which {} "
               "--max-model-len {}",
               encoded.text->size(), room + 1, fault, model.max_model_len);
    // A tokenizer may have more tokens than its model, so its ids are checked too.
    encoded.tokens =
        checked_token_ids(std::vector<std::int64_t>(tokens->begin(), tokens->end()), field, model);
  }
  require_of(field, !encoded.tokens.empty(), "the prompt is empty; it needs at least one token");
  return encoded;
}

}  // namespace weft
