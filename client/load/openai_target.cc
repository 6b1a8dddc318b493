#include "weft/client/load/openai_target.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>
#include <strings.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <random>
#include <stdexcept>
#include <utility>

#include "weft/client/load/event_stream.h"
#include "weft/client/load/http_pool.h"
#include "weft/client/load/run.h"

namespace weft::load {
namespace {

using Json = nlohmann::json;

// Each is one token in the usual vocabularies. Their equal lengths keep the count even in others.
constexpr const char* kWords[] = {"the", "and", "for", "are", "but", "not", "you", "all",
                                  "any", "can", "had", "her", "was", "one", "our", "out",
                                  "day", "get", "has", "his", "how", "man", "new", "now",
                                  "old", "see", "two", "way", "who", "let", "put", "use"};
constexpr int kTrialWords = 32;
constexpr size_t kExcerptBytes = 300;
constexpr size_t kMaxKeptBytes = 4 << 20;  // Of a response that is not a stream.
constexpr int kMaxExtraDepth = 64;

bool is_control(unsigned char byte) {
  return byte < ' ' || byte == 0x7F;
}

// A server's words, fit for one line of a table.
std::string excerpt(std::string_view text) {
  size_t size = std::min(text.size(), kExcerptBytes);
  while (size > 0 && size < text.size() && (text[size] & 0xC0) == 0x80) --size;
  std::string line(text.substr(0, size));
  std::ranges::replace_if(line, is_control, ' ');
  return size < text.size() ? line + "..." : line;
}

// Null if it is absent, or `json` is no object.
const Json& member(const Json& json, const char* key) {
  static const Json absent;
  const auto found = json.find(key);
  return found == json.end() ? absent : *found;
}

// The message of OpenAI's error object, or else the text itself.
std::string complaint_in(const std::string& text) {
  const Json json = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  const Json& message = member(member(json, "error"), "message");
  return excerpt(message.is_string() ? message.get_ref<const std::string&>() : text);
}

// Empty if the response came whole and with the status 200.
std::string failure_of(long status, const std::string& error, const std::string& body) {
  if (status == 0 || status == 200) return error;
  return fmt::format("HTTP {}: {}", status, complaint_in(body));
}

// Fills in an outcome from the response to a streamed request.
class AnswerReader {
 public:
  explicit AnswerReader(Outcome& outcome) : outcome_(outcome) {}

  void add(long status, std::string_view bytes) {
    const Clock::time_point now = Clock::now();
    if (!has_events_ && start_.size() < kMaxKeptBytes) start_ += bytes;
    if (status != 200) return;
    for (const std::string& data : events_.add(bytes)) {
      has_events_ = true;
      if (!data.empty()) read_event(data, now);
    }
  }

  void end(long status, const std::string& error) {
    outcome_.error = failure_of(status, error, start_);
    if (!outcome_.failed() && !has_events_) {
      outcome_.error = "the response is not a stream of events: " + complaint_in(start_);
    }
  }

 private:
  void read_event(const std::string& data, Clock::time_point now) {
    if (data == "[DONE]") {
      if (!outcome_.finished) outcome_.finished = now;
      return;
    }
    const Json event = Json::parse(data, nullptr, /*allow_exceptions=*/false);
    if (!event.is_object())
      throw std::runtime_error("an event is not a JSON object: " + excerpt(data));
    if (!member(event, "error").is_null() || member(event, "object") == "error") {
      throw std::runtime_error("an error in the stream: " + complaint_in(data));
    }
    const Json& choices = member(event, "choices");
    if (choices.is_array() && !choices.empty()) read_choice(choices.front(), now);
    read_usage(member(event, "usage"));
  }

  void read_choice(const Json& choice, Clock::time_point now) {
    const Json& reason = member(choice, "finish_reason");
    if (reason == "abort" || reason == "error") {
      throw std::runtime_error("the answer's finish_reason is " + reason.get<std::string>());
    }
    const bool finishes = reason.is_string() && !reason.get_ref<const std::string&>().empty();
    const Json& delta = member(choice, "delta");
    // An empty text is a token, such as part of a character, unless the event has another purpose.
    const bool has_other_purpose = finishes || !member(delta, "role").is_null();
    const auto holds_tokens = [&](const Json* text) {
      return text->is_string() &&
             !(has_other_purpose && text->get_ref<const std::string&>().empty());
    };
    const Json* const texts[] = {&member(choice, "text"), &member(delta, "content"),
                                 &member(delta, "reasoning"), &member(delta, "reasoning_content")};
    // A finish that comes first follows tokens without text, such as an end of sequence.
    if (std::ranges::any_of(texts, holds_tokens) || (finishes && outcome_.arrivals.empty())) {
      outcome_.arrivals.push_back(now);
    }
    if (finishes) outcome_.finished = now;
  }

  void read_usage(const Json& usage) {
    const auto count = [](const Json& object, const char* key) -> std::optional<int64_t> {
      const Json& value = member(object, key);
      if (!value.is_number_unsigned() || value.get<uint64_t>() > INT32_MAX) return std::nullopt;
      return value.get<int64_t>();
    };
    const auto input = count(usage, "prompt_tokens");
    const auto output = count(usage, "completion_tokens");
    if (!input || !output) return;
    const auto cached = count(member(usage, "prompt_tokens_details"), "cached_tokens");
    outcome_.usage = {.input = *input, .cached = cached.value_or(0), .output = *output};
  }

  Outcome& outcome_;
  EventStream events_;
  std::string start_;  // Of the body, up to its first event.
  bool has_events_ = false;
};

std::string url_of(const OpenAiOptions& options, std::string_view path, bool tls) {
  std::string base = options.base_url;
  if (tls && base.starts_with("http://")) {
    throw std::invalid_argument("with --tls or an --ssl flag, --base-url must begin with https://");
  }
  if (base.empty()) {
    const bool is_bare_ipv6 = std::ranges::count(options.host, ':') > 1 && options.host[0] != '[';
    base = fmt::format("{}://{}:{}", tls ? "https" : "http",
                       is_bare_ipv6 ? "[" + options.host + "]" : options.host, options.port);
  }
  while (base.ends_with('/')) base.pop_back();
  if (path.starts_with('/')) path.remove_prefix(1);
  if (base.ends_with("/v1") && path.starts_with("v1/")) path.remove_prefix(3);
  return fmt::format("{}/{}", base, path);
}

std::vector<std::string> headers_of(const OpenAiOptions& options, std::string key) {
  std::vector<std::string> headers;
  bool is_authorized = false;
  for (const std::string& header : options.headers) {
    const size_t equals = header.find('=');
    const std::string name = header.substr(0, equals);
    if (equals == std::string::npos || name.empty() || name.find(':') != std::string::npos ||
        std::ranges::any_of(header, is_control)) {
      throw std::invalid_argument("--header takes KEY=VALUE, on one line");
    }
    is_authorized = is_authorized || strcasecmp(name.c_str(), "authorization") == 0;
    headers.push_back(fmt::format("{}: {}", name, header.substr(equals + 1)));
  }
  if (const char* variable = std::getenv("OPENAI_API_KEY"); key.empty() && variable != nullptr) {
    key = variable;
  }
  std::erase_if(key, is_control);  // Such as the line end of the file that it came from.
  if (!key.empty() && !is_authorized) headers.push_back("Authorization: Bearer " + key);
  return headers;
}

Json object_of(const std::string& text, const char* flag) {
  if (text.empty()) return Json::object();
  // Merging and printing recurse.
  const auto limit_depth = [&](int depth, Json::parse_event_t /*event*/, Json& /*value*/) {
    if (depth <= kMaxExtraDepth) return true;
    throw std::invalid_argument(
        fmt::format("{} is nested more than {} deep", flag, kMaxExtraDepth));
  };
  Json object = Json::parse(text, limit_depth, /*allow_exceptions=*/false);
  if (!object.is_object())
    throw std::invalid_argument(fmt::format("{} must be a JSON object", flag));
  return object;
}

const char* path_of(Route route) {
  return route == Route::kChat ? "/v1/chat/completions" : "/v1/completions";
}

class OpenAiTarget : public Target {
 public:
  OpenAiTarget(const OpenAiOptions& options, Route route, RequestOptions request, int connections)
      : route_(route),
        url_(url_of(options, options.endpoint.empty() ? path_of(route) : options.endpoint,
                    request.tls.has_value())),
        request_(std::move(request)),
        schema_(object_of(request_.json_schema, "--json-schema")),
        extra_body_(object_of(options.extra_body, "--extra-body")),
        pool_({.headers = headers_of(options, request_.api_key),
               .timeout_s = request_.timeout_s,
               .connections = connections,
               .tls = request_.tls.value_or(ClientTls())}) {}

  void prepare(const OpenAiOptions& options) {
    if (request_.model.empty())
      request_.model = first_model(url_of(options, "/v1/models", request_.tls.has_value()));
    measure_words();
  }

  std::string address() const override { return url_; }
  std::string model() const override { return request_.model; }

  void send(const PlannedRequest& planned, Outcome& outcome) override {
    const auto reader = std::make_shared<AnswerReader>(outcome);
    std::string body = body_for(planned);
    outcome.sent = Clock::now();
    pool_.send({.url = url_,
                .body = std::move(body),
                .on_bytes = std::bind_front(&AnswerReader::add, reader),
                .on_end = std::bind_front(&AnswerReader::end, reader)});
  }

  int wait(Clock::time_point until) override { return pool_.wait(until); }

 private:
  std::string first_model(const std::string& url) {
    std::string body;
    std::optional<std::string> failure;
    pool_.send(
        {.url = url,
         .on_bytes =
             [&](long /*status*/, std::string_view bytes) {
               if (body.size() > kMaxKeptBytes) throw std::runtime_error("it is too long");
               body += bytes;
             },
         .on_end = [&](long status,
                       const std::string& error) { failure = failure_of(status, error, body); }});
    while (!failure) pool_.wait(Clock::now() + std::chrono::seconds(1));

    const Json list = Json::parse(body, nullptr, /*allow_exceptions=*/false);
    for (const Json& model : member(list, "data")) {
      if (member(model, "id").is_string()) return model["id"];
    }
    throw std::runtime_error(
        fmt::format("cannot find a model at {}: {}\n"
                    "  check that the server is running there, or name the model with --model",
                    url, failure->empty() ? "it lists none" : *failure));
  }

  // Without the server's counts, a word stays one token.
  void measure_words() {
    std::random_device seed;  // A server may leave what it has cached out of its count.
    const PlannedRequest trials[] = {{.rest = {1, seed()}, .output_len = 1},
                                     {.rest = {1 + kTrialWords, seed()}, .output_len = 1}};
    const std::vector<Outcome> outcomes = run_load(*this, trials, 1).outcomes;
    for (const Outcome& outcome : outcomes) {
      if (!outcome.failed()) continue;
      throw std::runtime_error(
          fmt::format("a trial request to {} failed: {}", url_, outcome.error));
    }
    if (!outcomes[0].usage || !outcomes[1].usage) return;
    const int64_t more = outcomes[1].usage->input - outcomes[0].usage->input;
    if (more < kTrialWords) return;
    tokens_per_word_ = static_cast<double>(more) / kTrialWords;
    added_tokens_ = static_cast<double>(outcomes[0].usage->input) - tokens_per_word_;
  }

  std::string prompt_for(PlannedRequest planned) const {
    const auto words = [&](double tokens) {
      return static_cast<int>(std::lround(tokens / tokens_per_word_));
    };
    planned.prefix.length = words(planned.prefix.length);
    planned.rest.length = std::max(1, words(planned.rest.length - added_tokens_));
    std::string prompt;
    for (const int word : draw_prompt(planned, std::size(kWords))) {
      (prompt += kWords[word]) += ' ';
    }
    prompt.pop_back();
    return prompt;
  }

  std::string body_for(const PlannedRequest& planned) const {
    Json body = {{"model", request_.model},
                 {"max_tokens", planned.output_len},
                 {"temperature", request_.temperature},
                 {"stream", true},
                 {"stream_options", {{"include_usage", true}}}};
    if (request_.ignore_eos) body["ignore_eos"] = true;
    if (route_ == Route::kChat) {
      body["messages"].push_back({{"role", "user"}, {"content", prompt_for(planned)}});
    } else {
      body["prompt"] = prompt_for(planned);
    }
    if (!request_.json_schema.empty()) {
      body["response_format"] = {{"type", "json_schema"},
                                 {"json_schema", {{"name", "answer"}, {"schema", schema_}}}};
    }
    body.merge_patch(extra_body_);
    return body.dump(-1, ' ', false, Json::error_handler_t::replace);
  }

  Route route_;
  std::string url_;
  RequestOptions request_;
  Json schema_;
  Json extra_body_;
  HttpPool pool_;
  double tokens_per_word_ = 1;
  double added_tokens_ = 0;  // By the tokenizer and the chat template.
};

}  // namespace

void check_options(const OpenAiOptions& options) {
  host_of_url(url_of(options, options.endpoint, /*tls=*/false));
  headers_of(options, "");
  object_of(options.extra_body, "--extra-body");
}

std::unique_ptr<Target> open_openai_target(const OpenAiOptions& options, Route route,
                                           const RequestOptions& request, int connections) {
  auto target = std::make_unique<OpenAiTarget>(options, route, request, connections);
  target->prepare(options);
  return target;
}

}  // namespace weft::load
