#include "weft/server/frontend/prompt.h"

#include <nlohmann/json.hpp>

#include <utility>

#include "weft/server/frontend/json.h"
#include "weft/server/frontend/validate.h"

namespace weft {
namespace {

Json parse(std::string_view field, const std::string& text) {
  try {
    return parse_json(text, field);
  } catch (const std::invalid_argument& error) {
    throw InvalidField(field, error.what());
  }
}

// OpenAI's newer name for the system's role, which few templates know.
void rename_developer(Json& messages) {
  for (Json& message : messages) {
    const auto role = message.find("role");
    if (role != message.end() && *role == "developer") *role = "system";
  }
}

}  // namespace

std::string render_chat(const Chat& chat, const ServedModel& model) {
  require_of("messages", model.tokenizer && model.chat_template,
             "{} has no tokenizer.json, so it takes token ids and no chat", model.name);
  const bool open_turn = chat.add_generation_prompt.value_or(!chat.continue_final_message);
  require_of("continue_final_message", !(open_turn && chat.continue_final_message),
             "continue_final_message cannot go with add_generation_prompt");

  const std::string& kwargs = chat.template_kwargs_json;
  const Json variables = kwargs.empty() ? Json::object() : parse("chat_template_kwargs", kwargs);
  require_of("chat_template_kwargs", variables.is_object(),
             "chat_template_kwargs must be a JSON object");
  for (const char* field : {"messages", "add_generation_prompt"}) {
    require_of("chat_template_kwargs", !variables.contains(field),
               "chat_template_kwargs cannot set {}, which is a field of the request", field);
  }
  Json messages = parse("messages", chat.messages_json);
  rename_developer(messages);
  try {
    return model.chat_template->render(messages,
                                       {.add_generation_prompt = open_turn,
                                        .continue_final_message = chat.continue_final_message,
                                        .variables = &variables});
  } catch (const std::invalid_argument& error) {
    throw InvalidField("messages", error.what());
  }
}

EncodedPrompt encode_prompt(Prompt prompt, bool wants_answer, const ServedModel& model) {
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
    encoded.text = chat ? render_chat(*chat, model) : std::get<std::string>(std::move(prompt));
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
