#include "weft/server/http/requests.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <charconv>

#include "weft/server/http/fields.h"
#include "weft/server/http/format_fields.h"
#include "weft/server/http/tool_fields.h"
#include "weft/server/http/unused_fields.h"

namespace weft::http {
namespace {

constexpr std::int64_t kDefaultCompletionTokens = 16;

// Since a server has one model, a request need not name it.
Fields fields_for(const ServedModel& model, Json& body) {
  Fields fields(Field(body, ""));
  const std::string wanted = fields.text("model").value_or("");
  if (!wanted.empty() && !model.is_named(wanted)) throw UnknownModel(wanted, model.name);
  return fields;
}

std::vector<Prompt> read_prompts(const Field& prompt) {
  const Json& json = prompt.json();
  if (json.is_string()) return {prompt.text()};
  if (!json.is_array()) prompt.must_be("a string, a list of token ids, or a list of either");
  std::vector<Prompt> prompts;
  if (json.empty() || json.front().is_number()) {
    prompts.emplace_back(prompt.integers());
    return prompts;
  }
  for (std::size_t i = 0; i < json.size(); ++i) {
    const Field one = prompt.at(i);
    if (!json[i].is_string() && !json[i].is_array()) one.must_be("a string or a list of token ids");
    prompts.push_back(json[i].is_string() ? Prompt(one.text()) : Prompt(one.integers()));
  }
  return prompts;
}

// The template gets what is left of a message, and may ask whether it has a key.
void normalize_message(const Field& message) {
  Fields fields(message);
  fields.pass_over(kUnusedInMessage);
  const Field role = fields.require("role");
  if (!role.json().is_string()) role.must_be("a string");
  // Or a misspelt key would be answered as an empty message.
  const bool may_be_silent = role.json() == "assistant" && (message.json().contains("content") ||
                                                            message.json().contains("tool_calls"));
  if (!may_be_silent) fields.require("content");
  if (const auto calls = fields.take("tool_calls")) normalize_calls(*calls);

  Json::object_t set;
  set.reserve(message.json().size());
  for (auto& [key, value] : message.json().get_ref<Json::object_t&>()) {
    const bool is_unset = value.is_null() || (key == "tool_calls" && value.empty());
    if (!is_unset || key == "content") set.emplace_back(key, std::move(value));
  }
  message.json() = std::move(set);
}

// Templates know one of these two variables. The request's own chat_template_kwargs come first.
void add_reasoning_effort(const Field& field, Chat& chat) {
  const std::string effort =
      field.one_of({"none", "minimal", "low", "medium", "high", "xhigh", "max"});
  Json variables = parse_json(chat.template_kwargs_json.empty() ? "{}" : chat.template_kwargs_json);
  variables.emplace("reasoning_effort", Json(effort));
  variables.emplace("enable_thinking", Json(effort != "none"));
  chat.template_kwargs_json = variables.dump();
}

Chat read_chat(const Field& messages, Fields& fields) {
  for (std::size_t i = 0; i < messages.list_size(); ++i) normalize_message(messages.at(i));
  Chat chat{.messages_json = messages.json().dump(),
            .add_generation_prompt = fields.boolean("add_generation_prompt"),
            .continue_final_message = fields.boolean("continue_final_message").value_or(false)};
  if (const auto variables = fields.take("chat_template_kwargs")) {
    chat.template_kwargs_json = variables->object();
  }
  if (const auto effort = fields.take("reasoning_effort")) add_reasoning_effort(*effort, chat);
  read_tool_fields(fields, chat);
  fields.pass_over(kUnusedWithMessages);
  return chat;
}

std::vector<std::pair<std::int64_t, double>> read_logit_bias(const Field& biases) {
  if (!biases.json().is_object()) biases.must_be("an object of token ids and numbers");
  std::vector<std::pair<std::int64_t, double>> entries;
  for (auto& [key, bias] : biases.json().get_ref<Json::object_t&>()) {
    std::int64_t id = 0;
    const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), id);
    if (error != std::errc() || end != key.data() + key.size()) {
      throw InvalidField(
          biases.name(),
          fmt::format("the keys of logit_bias must be token ids, not \"{}\"", excerpt(key)));
    }
    entries.emplace_back(id, Field(bias, "logit_bias." + excerpt(key)).number());
  }
  return entries;
}

// OpenAI's seeds have a sign. Clients of vLLM and llama.cpp send -1 for a random one.
std::optional<std::uint64_t> read_seed(const Field& seed) {
  if (seed.json().is_number_unsigned()) return seed.json().get<std::uint64_t>();
  if (seed.integer() == -1) return std::nullopt;
  return static_cast<std::uint64_t>(seed.integer());
}

void read_sampling(Fields& fields, Request& request) {
  request.n = fields.integer("n").value_or(1);
  request.temperature = fields.number("temperature");
  request.top_k = fields.integer("top_k");
  request.top_p = fields.number("top_p");
  request.min_p = fields.number("min_p");
  request.repetition_penalty = fields.number("repetition_penalty");
  request.presence_penalty = fields.number("presence_penalty").value_or(0);
  request.frequency_penalty = fields.number("frequency_penalty").value_or(0);
  if (const auto biases = fields.take("logit_bias")) request.logit_bias = read_logit_bias(*biases);
  if (const auto seed = fields.take("seed")) request.seed = read_seed(*seed);
  if (const auto best_of = fields.integer("best_of").value_or(1);
      best_of != 1 && best_of != request.n) {
    throw InvalidField("best_of", "best_of is not supported; leave it out, or set it to n");
  }
}

void read_stopping(Fields& fields, Request& request) {
  request.max_tokens = fields.integer("max_tokens");
  request.min_tokens = fields.integer("min_tokens").value_or(0);
  request.ignore_eos = fields.boolean("ignore_eos").value_or(false);
  if (const auto ids = fields.take("stop_token_ids")) request.stop_token_ids = ids->integers();
  const auto stop = fields.take("stop");
  if (!stop) return;
  if (stop->json().is_string()) return request.stop.push_back(stop->text());
  if (!stop->json().is_array()) stop->must_be("a string or a list of strings");
  request.stop = stop->texts();
}

void read_streaming(Fields& fields, AnswerForm& form) {
  form.stream = fields.boolean("stream").value_or(false);
  if (const auto object = fields.take("stream_options")) {
    Fields options(*object);
    form.include_usage = options.boolean("include_usage").value_or(false);
    options.pass_over(kUnusedInStreamOptions);
    options.refuse_the_rest();
  }
}

void read_completion_fields(Fields& fields, Request& request) {
  request.prompts = read_prompts(fields.require("prompt"));
  request.logprobs = fields.integer("logprobs");
  request.echo = fields.boolean("echo").value_or(false);
  request.max_tokens = request.max_tokens.value_or(kDefaultCompletionTokens);
  fields.pass_over(kUnusedInCompletion);
}

void read_chat_fields(Fields& fields, Request& request, AnswerForm& form) {
  request.prompts.emplace_back(read_chat(fields.require("messages"), fields));
  if (const auto limit = fields.integer("max_completion_tokens")) {
    request.max_tokens = limit;
    form.says_max_completion_tokens = true;
  }
  const std::int64_t alternatives = fields.integer("top_logprobs").value_or(0);
  if (fields.boolean("logprobs").value_or(false)) {
    request.logprobs = alternatives;
  } else if (alternatives != 0) {
    throw InvalidField("top_logprobs", "top_logprobs needs logprobs to be true");
  }
  fields.pass_over(kUnusedInChat);
}

}  // namespace

std::string AnswerForm::spelling_of(const std::string& field) const {
  if (dialect != Dialect::kChat) return field;
  if (field == "prompt") return "messages";
  if (field == "logprobs") return "top_logprobs";
  return field == "max_tokens" && says_max_completion_tokens ? "max_completion_tokens" : field;
}

UnknownModel::UnknownModel(std::string_view wanted, std::string_view served)
    : InvalidField("model", fmt::format(R"(the model "{}" does not exist; this server has "{}")",
                                        excerpt(wanted), served)) {}

GenerationBody read_generation(Dialect dialect, std::string_view body, const ServedModel& model) {
  Json json = parse_json(body);
  Fields fields = fields_for(model, json);
  GenerationBody generation{.form = {.dialect = dialect}};
  auto& [request, form] = generation;
  read_sampling(fields, request);
  read_stopping(fields, request);
  read_streaming(fields, form);
  request.grammar = read_format(fields);
  request.cache_salt = fields.text("cache_salt").value_or("");
  if (dialect == Dialect::kChat) {
    read_chat_fields(fields, request, form);
  } else {
    read_completion_fields(fields, request);
  }
  form.logprobs = request.logprobs.has_value();
  fields.pass_over(kUnusedInGeneration);
  fields.refuse_the_rest();
  return generation;
}

TokenizeRequest read_tokenize(std::string_view body, const ServedModel& model) {
  Json json = parse_json(body);
  Fields fields = fields_for(model, json);
  TokenizeRequest request{.add_special_tokens = fields.boolean("add_special_tokens")};
  const auto prompt = fields.take("prompt");
  const auto messages = fields.take("messages");
  if (prompt.has_value() == messages.has_value()) {
    throw InvalidField("prompt", "give either prompt or messages");
  }
  if (prompt) {
    request.input = prompt->text();
  } else {
    request.input = read_chat(*messages, fields);
  }
  fields.pass_over(kUnusedInTokenize);
  fields.refuse_the_rest();
  return request;
}

std::vector<std::int64_t> read_detokenize(std::string_view body, const ServedModel& model) {
  Json json = parse_json(body);
  Fields fields = fields_for(model, json);
  std::vector<std::int64_t> ids = fields.require("tokens").integers();
  fields.refuse_the_rest();
  return ids;
}

}  // namespace weft::http
