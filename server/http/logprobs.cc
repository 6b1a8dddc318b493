#include "weft/server/http/logprobs.h"

#include <fmt/format.h>

#include <cmath>
#include <iterator>
#include <unordered_set>

#include "weft/server/frontend/json.h"

namespace weft::http {
namespace {

// JSON has no infinity. OpenAI writes this for a token that is all but impossible.
constexpr float kImpossible = -9999;

std::string number(std::optional<float> logprob) {
  if (!logprob) return "null";
  return fmt::to_string(std::isfinite(*logprob) ? *logprob : kImpossible);
}

// Appends `before`, and then a list of what `append` appends for each item.
void append_list(std::string& out, const char* before, const auto& items, const auto& append) {
  out += before;
  out += '[';
  for (const auto& item : items) {
    if (&item != std::data(items)) out += ',';
    append(item);
  }
  out += ']';
}

// Names are keys, so tokens that are not text must not all turn into U+FFFD.
std::string token_name(TokenId id, const ServedModel& model) {
  const std::string_view bytes = model.token_bytes(id);
  if (bytes.empty()) return fmt::format(R"("token_id:{}")", id);
  if (model.token_text(id) == bytes) return quote(bytes);
  std::string name = "bytes:";
  for (const unsigned char byte : bytes) name += fmt::format("\\x{:02x}", byte);
  return quote(name);
}

// The alternatives and the token itself. Of two with the same name, the likelier stays.
void append_top_by_name(std::string& out, const AnswerToken& token, const ServedModel& model) {
  if (!token.logprob) {
    out += "null";
    return;
  }
  std::unordered_set<std::string> names;
  const auto add = [&](TokenId id, float logprob) {
    const auto [name, is_new] = names.insert(token_name(id, model));
    if (is_new) out += (names.size() == 1 ? "{" : ",") + *name + ":" + number(logprob);
  };
  for (const TokenLogprob& alternative : token.top) add(alternative.token, alternative.logprob);
  add(token.id, *token.logprob);
  out += '}';
}

// Leaves the object open.
void begin_chat_token(std::string& out, TokenId id, std::optional<float> logprob,
                      const ServedModel& model) {
  const std::string_view bytes = model.token_bytes(id);
  out += fmt::format(R"({{"token":{},"logprob":{})", quote(model.token_text(id)), number(logprob));
  append_list(out, R"(,"bytes":)", bytes, [&](unsigned char byte) { out += std::to_string(byte); });
}

}  // namespace

void append_completion_logprobs(std::string& out, std::span<const AnswerToken> tokens,
                                const ServedModel& model) {
  append_list(out, R"({"tokens":)", tokens,
              [&](const AnswerToken& token) { out += token_name(token.id, model); });
  append_list(out, R"(,"token_logprobs":)", tokens,
              [&](const AnswerToken& token) { out += number(token.logprob); });
  append_list(out, R"(,"top_logprobs":)", tokens,
              [&](const AnswerToken& token) { append_top_by_name(out, token, model); });
  append_list(out, R"(,"text_offset":)", tokens,
              [&](const AnswerToken& token) { out += std::to_string(token.text_offset); });
  out += '}';
}

void append_chat_logprobs(std::string& out, std::span<const AnswerToken> tokens,
                          const ServedModel& model) {
  append_list(out, R"({"content":)", tokens, [&](const AnswerToken& token) {
    begin_chat_token(out, token.id, token.logprob, model);
    append_list(out, R"(,"top_logprobs":)", token.top, [&](const TokenLogprob& alternative) {
      begin_chat_token(out, alternative.token, alternative.logprob, model);
      out += '}';
    });
    out += '}';
  });
  out += R"(,"refusal":null})";
}

}  // namespace weft::http
