#include "weft/server/rpc/api_messages.h"

#include <fmt/core.h>

#include <utility>

#include "weft/server/frontend/json.h"
#include "weft/server/frontend/tools.h"

namespace weft {
namespace {

std::string content_json(const v1::ChatMessage& message) {
  if (message.content_parts().empty()) return quote(message.content());
  if (!message.content().empty()) {
    throw InvalidField("messages", "a message has both content and content_parts");
  }
  std::string parts;
  for (const v1::ContentPart& part : message.content_parts()) {
    if (!part.has_text()) throw InvalidField("messages", "one of content_parts has no text");
    parts += fmt::format(R"({}{{"type":"text","text":{}}})", parts.empty() ? '[' : ',',
                         quote(part.text()));
  }
  return parts + ']';
}

// Two bytes of a message can become thirty times as much JSON.
void check_length(const std::string& json) {
  if (json.size() > 2 * kMaxRequestBytes) {
    throw InvalidField("messages", "the chat is too long to be written as JSON");
  }
}

void append_message(const v1::ChatMessage& message, std::string& json) {
  json += fmt::format(R"({{"role":{},"content":{})", quote(message.role()), content_json(message));
  if (message.has_name()) json += R"(,"name":)" + quote(message.name());
  if (!message.reasoning().empty()) json += R"(,"reasoning":)" + quote(message.reasoning());
  if (!message.tool_call_id().empty())
    json += R"(,"tool_call_id":)" + quote(message.tool_call_id());
  for (const char* before = R"(,"tool_calls":[)"; const v1::ToolCall& call : message.tool_calls()) {
    json += fmt::format(
        R"({}{{"id":{},"type":"function","function":{{"name":{},"arguments":{}}}}})",
        std::exchange(before, ","), quote(call.id()), quote(call.name()), quote(call.arguments()));
    check_length(json);
  }
  json += message.tool_calls().empty() ? "}" : "]}";
  check_length(json);
}

ToolChoice tool_choice_of(const v1::ToolChoice& message) {
  if (!v1::ToolChoice::Mode_IsValid(message.mode())) {
    throw InvalidField("tool_choice",
                       fmt::format("mode {} of tool_choice is not supported by this version of the "
                                   "server",
                                   static_cast<int>(message.mode())));
  }
  ToolChoice choice{.names = {message.names().begin(), message.names().end()},
                    .parallel_calls = !message.has_parallel_calls() || message.parallel_calls()};
  if (message.mode() == v1::ToolChoice::MODE_NONE) choice.mode = ToolChoice::Mode::kNone;
  if (message.mode() == v1::ToolChoice::MODE_REQUIRED) choice.mode = ToolChoice::Mode::kRequired;
  return choice;
}

Chat chat_of(const v1::Chat& message) {
  Chat chat{.messages_json = "[",
            .template_kwargs_json = message.chat_template_kwargs(),
            .continue_final_message = message.continue_final_message(),
            .tool_choice = tool_choice_of(message.tool_choice())};
  if (message.has_add_generation_prompt()) {
    chat.add_generation_prompt = message.add_generation_prompt();
  }
  for (const char* separator = ""; const v1::ChatMessage& turn : message.messages()) {
    chat.messages_json += std::exchange(separator, ",");
    append_message(turn, chat.messages_json);
  }
  chat.messages_json += ']';
  check_tool_count(message.tools_size());
  for (const v1::Tool& tool : message.tools()) {
    chat.tools.push_back({tool.name(), tool.description(), tool.parameters(), tool.strict()});
  }
  return chat;
}

// Of a GenerateRequest or a Prompt.
template <typename Message>
Prompt prompt_of(const Message& message) {
  if (message.has_text()) return message.text();
  if (message.has_chat()) return chat_of(message.chat());
  return std::vector(message.token_ids().ids().begin(), message.token_ids().ids().end());
}

void read_sampling(const v1::Sampling& sampling, Request& request) {
  if (sampling.has_temperature()) request.temperature = sampling.temperature();
  if (sampling.has_top_k()) request.top_k = sampling.top_k();
  if (sampling.has_top_p()) request.top_p = sampling.top_p();
  if (sampling.has_min_p()) request.min_p = sampling.min_p();
  if (sampling.has_repetition_penalty()) request.repetition_penalty = sampling.repetition_penalty();
  if (sampling.has_seed()) request.seed = sampling.seed();
  request.presence_penalty = sampling.presence_penalty();
  request.frequency_penalty = sampling.frequency_penalty();
  for (const auto& [id, bias] : sampling.logit_bias()) request.logit_bias.emplace_back(id, bias);
}

void read_stopping(const v1::Stopping& stopping, Request& request) {
  if (stopping.has_max_tokens()) request.max_tokens = stopping.max_tokens();
  request.min_tokens = stopping.min_tokens();
  request.stop.assign(stopping.stop().begin(), stopping.stop().end());
  request.stop_token_ids.assign(stopping.stop_token_ids().begin(), stopping.stop_token_ids().end());
  request.ignore_eos = stopping.ignore_eos();
}

std::optional<GrammarSpec::Format> format_of(const v1::ResponseFormat& message) {
  if (message.has_json_object()) return GrammarSpec::JsonObject{};
  if (message.has_json_schema()) return GrammarSpec::JsonSchema{message.json_schema()};
  if (message.has_regex()) return GrammarSpec::Regex{message.regex()};
  if (!message.has_choices()) return std::nullopt;
  const auto& texts = message.choices().texts();
  return GrammarSpec::Choices{{texts.begin(), texts.end()}};
}

v1::FinishReason finish_of(const Delta& delta) {
  if (!delta.finish) return v1::FINISH_REASON_UNSPECIFIED;
  if (delta.awaits_results) return v1::FINISH_REASON_TOOL_CALLS;
  return delta.finish == FinishReason::kStop ? v1::FINISH_REASON_STOP : v1::FINISH_REASON_LENGTH;
}

v1::TokenLogprobs logprobs_of(const AnswerToken& token, const ServedModel& model) {
  v1::TokenLogprobs message;
  if (token.logprob) message.set_logprob(*token.logprob);
  message.set_token(std::string(model.token_bytes(token.id)));
  message.set_text_offset(token.text_offset);
  for (const TokenLogprob& alternative : token.top) {
    v1::Alternative& out = *message.add_top();
    out.set_token_id(alternative.token);
    out.set_logprob(alternative.logprob);
    out.set_token(std::string(model.token_bytes(alternative.token)));
  }
  return message;
}

v1::Choice choice_of(const Delta& delta, bool with_logprobs, const ServedModel& model) {
  v1::Choice message;
  message.set_index(delta.index);
  message.set_text(delta.text);
  for (const AnswerToken& token : delta.tokens) {
    message.add_token_ids(token.id);
    if (with_logprobs) *message.add_logprobs() = logprobs_of(token, model);
  }
  message.set_finish_reason(finish_of(delta));
  message.set_reasoning(delta.reasoning);
  for (const ToolCall& call : delta.calls) {
    v1::ToolCall& out = *message.add_tool_calls();
    out.set_index(call.index);
    out.set_id(call.id);
    out.set_name(call.name);
    out.set_arguments(call.arguments);
  }
  return message;
}

v1::ModelStatus to_api(const ServedModel& model) {
  v1::ModelStatus message;
  message.set_name(model.name);
  message.set_family(model.family);
  message.set_dtype(model.dtype);
  message.set_quantization(model.quantization);
  message.mutable_quantization_schemes()->Add(model.schemes.begin(), model.schemes.end());
  message.set_kv_cache_dtype(model.kv_cache_dtype);
  message.set_deterministic(model.deterministic);
  message.set_vocab_size(model.vocab_size);
  message.set_max_model_len(model.max_model_len);
  message.set_has_chat_template(model.chat_template && !model.chat_template->problem());
  const ChatFormat& format = model.chat_format;
  if (format.calls != nullptr) message.set_tool_call_parser(std::string(format.calls->name));
  if (format.reasoning != nullptr)
    message.set_reasoning_parser(std::string(format.reasoning->name));
  return message;
}

v1::ReplicaStatus to_api(const ReplicaStatus& status) {
  v1::ReplicaStatus message;
  for (const RankInfo& rank : status.ranks) {
    v1::RankStatus& out = *message.add_ranks();
    out.set_rank(message.ranks_size() - 1);
    out.set_device(rank.device);
    out.set_device_name(rank.device_name);
    out.set_pid(rank.pid);
    out.set_host(rank.host);
  }
  message.set_ready(!status.ranks.empty());
  message.set_restarts(status.restarts);
  message.set_max_model_len(status.limits.max_model_len);
  message.set_waiting_requests(status.load.waiting);
  message.set_running_requests(status.load.running);
  message.set_kv_block_tokens(status.limits.kv_block_tokens);
  message.set_kv_blocks(status.limits.kv_blocks);
  message.set_kv_blocks_in_use(status.load.kv_blocks_in_use);
  message.set_preemptions(status.load.preemptions);
  message.set_kv_blocks_cached(status.load.kv_blocks_cached);
  message.set_prefix_query_tokens(status.load.prefix_query_tokens);
  message.set_prefix_hit_tokens(status.load.prefix_hit_tokens);
  message.set_swap_blocks(status.limits.swap_blocks);
  message.set_swap_blocks_in_use(status.load.swap_blocks_in_use);
  message.set_swapped_requests(status.load.swapped);
  message.set_swaps(status.load.swaps);
  for (const auto& [execution, count] : status.steps) {
    v1::StepCount& out = *message.add_steps();
    out.set_schedule(std::string(name_of(execution.schedule)));
    out.set_reduce(std::string(name_of(execution.reduce)));
    out.set_chunks(execution.chunks);
    out.set_graph(execution.graph);
    out.set_count(count);
  }
  for (const Tactics::Table* table : {&status.tactics.eager, &status.tactics.graph}) {
    for (const auto& [tokens, tactic] : *table) {
      v1::Tactic& out = *message.add_tactics();
      out.set_min_tokens(tokens);
      out.set_graph(table == &status.tactics.graph);
      out.set_schedule(std::string(name_of(tactic.schedule)));
      out.set_chunks(tactic.chunks);
      out.set_reduce(std::string(name_of(tactic.reduce)));
      out.set_gemm(std::string(name_of(tactic.gemm)));
      out.set_gemm_sms(tactic.gemm_sms);
      out.set_tail_sms(tactic.tail_sms);
    }
  }
  return message;
}

}  // namespace

void refuse_unknown_fields(const google::protobuf::Message& message) {
  const google::protobuf::Reflection& reflection = *message.GetReflection();
  if (const auto& unknown = reflection.GetUnknownFields(message); !unknown.empty()) {
    throw std::invalid_argument(
        fmt::format("field {} of {} is not supported by this version of the server; leave it unset",
                    unknown.field(0).number(), message.GetTypeName()));
  }
  const google::protobuf::Descriptor& type = *message.GetDescriptor();
  for (int index = 0; index < type.field_count(); ++index) {
    const google::protobuf::FieldDescriptor* field = type.field(index);
    if (field->message_type() == nullptr || field->is_map()) continue;
    if (field->is_repeated()) {
      for (int i = 0; i < reflection.FieldSize(message, field); ++i) {
        refuse_unknown_fields(reflection.GetRepeatedMessage(message, field, i));
      }
    } else if (reflection.HasField(message, field)) {
      refuse_unknown_fields(reflection.GetMessage(message, field));
    }
  }
}

Request from_api(const v1::GenerateRequest& message) {
  refuse_unknown_fields(message);
  Request request{.echo = message.echo(), .cache_salt = message.cache_salt()};
  if (!message.has_batch()) request.prompts.push_back(prompt_of(message));
  for (const v1::Prompt& prompt : message.batch().prompts()) {
    request.prompts.push_back(prompt_of(prompt));
  }
  if (message.has_n()) request.n = message.n();
  if (message.has_logprobs()) request.logprobs = message.logprobs();
  read_sampling(message.sampling(), request);
  read_stopping(message.stopping(), request);
  if (auto format = format_of(message.response_format())) {
    request.grammar = GrammarSpec{.format = std::move(format)};
  }
  return request;
}

TokenizeRequest from_api(const v1::TokenizeRequest& message) {
  refuse_unknown_fields(message);
  TokenizeRequest request{.input = message.text()};
  if (message.has_chat()) request.input = chat_of(message.chat());
  if (message.has_add_special_tokens()) request.add_special_tokens = message.add_special_tokens();
  return request;
}

v1::GenerateResponse to_api(const Progress& progress, bool with_logprobs,
                            const ServedModel& model) {
  v1::GenerateResponse message;
  for (const Delta& delta : progress.deltas) {
    *message.add_choices() = choice_of(delta, with_logprobs, model);
  }
  if (progress.usage) {
    v1::Usage& usage = *message.mutable_usage();
    usage.set_prompt_tokens(progress.usage->prompt_tokens);
    usage.set_completion_tokens(progress.usage->completion_tokens);
    usage.set_cached_tokens(progress.usage->cached_tokens);
    usage.set_reasoning_tokens(progress.usage->reasoning_tokens);
  }
  return message;
}

v1::GetStatusResponse status_of(const Frontend& frontend) {
  const FrontendStatus status = frontend.status();
  v1::GetStatusResponse message;
  message.set_ready(frontend.ready());
  *message.mutable_model() = to_api(frontend.model());
  for (const ReplicaStatus& replica : frontend.router_status().replicas) {
    *message.add_replicas() = to_api(replica);
  }
  message.set_open_requests(status.open_requests);
  message.set_max_open_requests(status.max_open_requests);
  message.set_prompt_tokens(status.prompt_tokens);
  message.set_generation_tokens(status.generation_tokens);
  return message;
}

}  // namespace weft
