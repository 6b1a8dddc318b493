#include "weft/server/http/answer_writer.h"

#include <fmt/core.h>

#include <ctime>
#include <utility>

#include "weft/server/frontend/json.h"
#include "weft/server/http/logprobs.h"

namespace weft::http {
namespace {

constexpr const char* kDone = "data: [DONE]\n\n";

std::string opening_of(const AnswerForm& form, const std::string& id, const ServedModel& model) {
  const bool is_chat = form.dialect == Dialect::kChat;
  const char* chat_object = form.stream ? "chat.completion.chunk" : "chat.completion";
  return fmt::format(R"({{"id":{},"object":"{}","created":{},"model":{},"choices":[)",
                     quote((is_chat ? "chatcmpl-" : "cmpl-") + id),
                     is_chat ? chat_object : "text_completion", std::time(nullptr),
                     quote(model.name));
}

std::string closing_with(const Usage& usage, Dialect dialect) {
  std::string out =
      fmt::format(R"(],"usage":{{"prompt_tokens":{},"completion_tokens":{},"total_tokens":{},)"
                  R"("prompt_tokens_details":{{"cached_tokens":{}}})",
                  usage.prompt_tokens, usage.completion_tokens,
                  std::int64_t{usage.prompt_tokens} + usage.completion_tokens, usage.cached_tokens);
  if (dialect == Dialect::kChat) {
    out += fmt::format(R"(,"completion_tokens_details":{{"reasoning_tokens":{}}})",
                       usage.reasoning_tokens);
  }
  return out + "}}";
}

const char* finish_of(const Delta* delta) {
  if (delta == nullptr || !delta->finish) return "null";
  if (delta->awaits_results) return R"("tool_calls")";
  return delta->finish == FinishReason::kLength ? R"("length")" : R"("stop")";
}

std::string json_of(const ToolCall& call, bool with_index) {
  std::string out = with_index ? fmt::format(R"({{"index":{},)", call.index) : "{";
  out += call.name.empty() ? R"("function":{)"
                           : fmt::format(R"("id":"{}","type":"function","function":{{"name":{},)",
                                         call.id, quote(call.name));
  return out + R"("arguments":)" + quote(call.arguments) + "}}";
}

// The members that follow a message's content, each after a comma.
std::string reasoning_and_calls(const Delta& delta, bool stream) {
  std::string out;
  // vLLM has renamed the field, and most other servers have not.
  if (!delta.reasoning.empty()) {
    out = fmt::format(R"(,"reasoning":{0},"reasoning_content":{0})", quote(delta.reasoning));
  }
  for (const ToolCall& call : delta.calls) {
    out += &call == delta.calls.data() ? R"(,"tool_calls":[)" : ",";
    out += json_of(call, stream);
  }
  return delta.calls.empty() ? out : out + ']';
}

std::string message_of(const Delta& choice) {
  return fmt::format(R"("message":{{"role":"assistant","content":{},"refusal":null{}}})",
                     choice.text.empty() && !choice.calls.empty() ? "null" : quote(choice.text),
                     reasoning_and_calls(choice, false));
}

// Some clients take any content, even an empty one, for the end of the reasoning.
std::string delta_of(const Delta& delta) {
  const std::string others = reasoning_and_calls(delta, true);
  if (delta.text.empty() && !others.empty()) return R"("delta":{)" + others.substr(1) + "}";
  return R"("delta":{"content":)" + quote(delta.text) + others + "}";
}

Head stream_head(const std::string& id) {
  Head head = head_for(id, "text/event-stream; charset=utf-8");
  head.headers.emplace_back("Cache-Control", "no-cache");
  head.headers.emplace_back("X-Accel-Buffering", "no");  // Or nginx would hold the events back.
  return head;
}

}  // namespace

AnswerWriter::AnswerWriter(const GenerationBody& generation, const ServedModel& model)
    : model_(model),
      form_(generation.form),
      id_(generation.request.label.id),
      opening_(opening_of(form_, id_, model)),
      roles_to_announce_(generation.request.n) {}

Piece AnswerWriter::write(const Progress& progress) {
  if (progress.error) {
    ApiError error = ApiError::from(*progress.error);
    const std::string spelling = form_.spelling_of(error.param);
    if (error.message.starts_with(error.param + " is ")) {
      error.message.replace(0, error.param.size(), spelling);
    }
    error.param = spelling;
    return write(error);
  }
  if (!form_.stream) return json_response(id_, whole(progress));
  Piece piece{.bytes = events(progress), .last = progress.is_last()};
  if (!std::exchange(head_sent_, true)) piece.head = stream_head(id_);
  return piece;
}

Piece AnswerWriter::write(const ApiError& error) const {
  if (!head_sent_) return error_response(id_, error);
  return {.bytes = "data: " + error.json() + "\n\n" + kDone};
}

std::string AnswerWriter::whole(const Progress& progress) const {
  std::string out = opening_;
  for (const Delta& choice : progress.deltas) {
    if (&choice != progress.deltas.data()) out += ',';
    const std::string content =
        form_.dialect == Dialect::kChat ? message_of(choice) : R"("text":)" + quote(choice.text);
    append_choice(out, choice.index, content, &choice, &choice);
  }
  out += closing_with(*progress.usage, form_.dialect);
  return out;
}

std::string AnswerWriter::events(const Progress& progress) {
  std::string out;
  for (const Delta& delta : progress.deltas) {
    if (form_.dialect == Dialect::kCompletion) {
      append_event(out, delta.index, R"("text":)" + quote(delta.text), &delta, &delta);
      continue;
    }
    // OpenAI's client needs the choices to appear in order. They wait for the first token, since
    // benchmarks take the first event for it.
    const std::int64_t roles = std::exchange(roles_to_announce_, 0);
    for (int index = 0; index < roles; ++index) {
      append_event(out, index, R"("delta":{"role":"assistant","content":""})", nullptr, nullptr);
    }
    if (!delta.tokens.empty() || !delta.text.empty()) {
      append_event(out, delta.index, delta_of(delta), &delta, nullptr);
    }
    if (delta.finish) append_event(out, delta.index, R"("delta":{})", nullptr, &delta);
  }
  if (!progress.usage) return out;
  if (form_.include_usage)
    out += "data: " + opening_ + closing_with(*progress.usage, form_.dialect) + "\n\n";
  return out + kDone;
}

void AnswerWriter::append_event(std::string& out, int index, std::string_view content,
                                const Delta* tokens, const Delta* end) const {
  out += "data: ";
  out += opening_;
  append_choice(out, index, content, tokens, end);
  out += form_.include_usage ? "],\"usage\":null}\n\n" : "]}\n\n";
}

void AnswerWriter::append_choice(std::string& out, int index, std::string_view content,
                                 const Delta* tokens, const Delta* end) const {
  out += fmt::format(R"({{"index":{},{},"logprobs":)", index, content);
  if (!form_.logprobs || tokens == nullptr) {
    out += "null";
  } else if (form_.dialect == Dialect::kChat) {
    append_chat_logprobs(out, tokens->tokens, model_);
  } else {
    append_completion_logprobs(out, tokens->tokens, model_);
  }
  out += fmt::format(R"(,"finish_reason":{}}})", finish_of(end));
}

}  // namespace weft::http
