#include "weft/server/frontend/frontend.h"

#include <algorithm>
#include <cctype>
#include <utility>

#include "weft/server/common/secret.h"
#include "weft/server/frontend/generation.h"
#include "weft/server/frontend/grammar_cache.h"
#include "weft/server/frontend/prompt.h"
#include "weft/server/frontend/validate.h"

namespace weft {
namespace {

using Clock = Generation::Clock;

// Of each kind, short and long.
constexpr int kTextThreads = 4;
// About 16,000 tokens. The largest request is 128 times that, and takes seconds to tokenize.
constexpr std::size_t kLongInput = 64 << 10;
// Stands for all that a task or a choice takes whatever its size.
constexpr std::size_t kOverheadBytes = 4 << 10;

std::size_t input_bytes_of(const Prompt& prompt) {
  if (const auto* chat = std::get_if<Chat>(&prompt)) return chat->bytes();
  if (const auto* text = std::get_if<std::string>(&prompt)) return text->size();
  return std::get<std::vector<std::int64_t>>(prompt).size() * sizeof(std::int64_t);
}

// Known before any tokenizing, so it takes each byte of a text for a token.
struct Footprint {
  std::size_t input = 0;
  std::size_t prepared = 0;  // Until the request ends.
};

Footprint footprint_of(const Request& request, const ServedModel& model) {
  const std::size_t per_prompt = request.cache_salt.size() +
                                 request.stop_token_ids.size() * sizeof(std::int64_t) +
                                 request.logit_bias.size() * sizeof(request.logit_bias[0]);
  std::size_t automata = 0;
  std::size_t longest_stop = 0;
  for (const std::string& stop : request.stop) {
    automata += sizeof(std::string) + stop.size() * (1 + sizeof(std::size_t));
    longest_stop = std::max(longest_stop, stop.size());
  }
  const std::size_t per_choice =
      kOverheadBytes + request.stop.size() * sizeof(std::size_t) + longest_stop;

  Footprint footprint{.input = per_prompt + automata, .prepared = automata};
  if (request.grammar) footprint.input += key_of(*request.grammar).size();
  for (const Prompt& prompt : request.prompts) {
    const std::size_t bytes = input_bytes_of(prompt);
    const auto* ids = std::get_if<std::vector<std::int64_t>>(&prompt);
    const auto tokens = std::min<std::size_t>(ids ? ids->size() : bytes, model.max_model_len);
    footprint.input += bytes;
    footprint.prepared += per_prompt + tokens * sizeof(TokenId) + request.n * per_choice;
    if (request.echo) footprint.prepared += bytes + tokens * sizeof(AnswerToken);
  }
  return footprint;
}

RequestError out_of_memory(const Quota& bytes) {
  return {RequestError::Kind::kOverloaded,
          fmt::format("the server is overloaded: the requests in its queue take all of the {} "
                      "bytes that they may; try again later",
                      bytes.total())};
}

std::optional<Clock::time_point> deadline_of(const Request& request,
                                             const FrontendOptions& options) {
  if (options.request_timeout_s == 0) return request.deadline;
  const std::chrono::duration<double> timeout(options.request_timeout_s);
  const auto limit = Clock::now() + std::chrono::duration_cast<Clock::duration>(timeout);
  return std::min(limit, request.deadline.value_or(limit));
}

std::unique_ptr<GrammarCache> grammar_cache_for(const ServedModel& model) {
  if (!model.tokenizer) return nullptr;
  return std::make_unique<GrammarCache>(GrammarCompiler(*model.tokenizer, model.vocab_size));
}

}  // namespace

Frontend::Frontend(ServedModel model, Router& router, FrontendOptions options)
    : model_(std::move(model)),
      router_(router),
      options_(std::move(options)),
      ledger_(std::make_shared<Ledger>(model_.name, options_.max_num_queued_reqs,
                                       options_.max_queue_bytes, options_.max_matcher_bytes,
                                       options_.log_requests)),
      grammars_(grammar_cache_for(model_)),
      short_texts_("weft-text", kTextThreads),
      long_texts_("weft-long-text", kTextThreads, TaskQueue::Priority::kLow) {}

// An alarm's task could otherwise be the ledger's last owner, and join its own thread.
Frontend::~Frontend() {
  short_texts_.close();
  long_texts_.close();
  if (grammars_) grammars_->close();
  ledger_->alarms.close();
}

std::optional<RequestError> Frontend::check_key(std::string_view authorization) const {
  if (options_.api_keys.empty()) return std::nullopt;
  constexpr std::string_view kScheme = "bearer ";
  const auto lower = [](unsigned char letter) { return std::tolower(letter); };
  if (!std::ranges::equal(authorization.substr(0, kScheme.size()), kScheme, {}, lower)) {
    return RequestError{RequestError::Kind::kUnauthenticated,
                        "this server needs an API key; send it as `authorization: Bearer KEY`"};
  }
  const std::string_view offered = authorization.substr(kScheme.size());
  const auto matches = [&](const std::string& key) { return is_same_secret(key, offered); };
  if (std::ranges::count_if(options_.api_keys, matches) > 0) return std::nullopt;
  return RequestError{RequestError::Kind::kUnauthenticated,
                      "the API key is not one of those in the server's --api-key"};
}

void Frontend::generate(Request request, std::shared_ptr<AnswerBuffer> answer) {
  answer->keep(ledger_->answers.take(1));
  const auto generation = std::make_shared<Generation>(ledger_, request.label, std::move(answer));
  if (router_.is_draining()) return generation->on_abort("the server is shutting down");
  try {
    const int choices = checked_choices(request);
    const Footprint footprint = footprint_of(request, model_);
    const std::size_t bytes = footprint.input + footprint.prepared;
    // Trying again would not help these two.
    require_of("n", choices <= options_.max_num_queued_reqs,
               "the request has {} choices, more than the server's --max-num-queued-reqs {}",
               choices, options_.max_num_queued_reqs);
    require_of("n", bytes <= options_.max_queue_bytes,
               "the request would take {} bytes, more than the whole queue's {}; lower n, or send "
               "fewer prompts or stop strings",
               bytes, options_.max_queue_bytes);

    Quota::Share places = ledger_->choices.take(choices);
    if (!places) {
      return generation->fail(
          {RequestError::Kind::kOverloaded,
           fmt::format("the server is overloaded: its queue is full (--max-num-queued-reqs {}); "
                       "try again later",
                       options_.max_num_queued_reqs)});
    }
    Quota::Share memory = ledger_->bytes.take(bytes);
    if (!memory) return generation->fail(out_of_memory(ledger_->bytes));
    generation->admit(choices, std::move(places), std::move(memory),
                      deadline_of(request, options_));

    threads_for(footprint.input).post([this, generation, request = std::move(request)]() mutable {
      try {
        const JobId first_job = next_job_.fetch_add(request.prompts.size());
        submit(generation, generation->prepare(std::move(request), first_job, model_));
      } catch (const std::exception& error) {
        generation->fail(RequestError::from(error));
      }
    });
  } catch (const std::exception& error) {
    generation->fail(RequestError::from(error));
  }
}

void Frontend::submit(const std::shared_ptr<Generation>& generation, Order order) {
  if (order.wanted_grammars.empty()) {
    generation->accept();
    return router_.submit(std::move(order));
  }
  GrammarSpec spec = std::move(order.wanted_grammars.back().spec);
  tokenizer_for(spec.format_field, model_);
  const std::string field = spec.tool_calls ? "tools" : spec.format_field;
  const auto waiting = std::make_shared<Order>(std::move(order));
  const auto go_on = [this, generation, waiting, field](const GrammarCache::Outcome& outcome) {
    if (const auto* error = std::get_if<RequestError>(&outcome)) return generation->fail(*error);
    try {
      const CompiledGrammar& grammar = *std::get<0>(outcome);
      int choices = 0;
      for (const std::size_t entry : waiting->wanted_grammars.back().entries) {
        Job& job = waiting->entries[entry].job;
        grammar.constrain(job, model_.defaults.eos_token_ids);
        choices += job.choices;
      }
      const auto refusal = generation->reserve_matchers(choices, grammar.bytes_per_choice(), field);
      if (refusal) return generation->fail(*refusal);
      waiting->wanted_grammars.pop_back();
      submit(generation, std::move(*waiting));
    } catch (const GrammarError& error) {
      generation->fail({RequestError::Kind::kInvalid, error.what(), error.field()});
    } catch (const std::exception& error) {
      generation->fail(RequestError::from(error));
    }
  };
  grammars_->get(std::move(spec), waiting->cancelled, go_on);
}

void Frontend::record_refusal(const RequestLabel& label, RequestError::Kind kind) {
  Generation(ledger_, label, std::make_shared<AnswerBuffer>(Delivery::kWhole, [] {})).fail({kind});
}

std::vector<TokenId> Frontend::tokenize(const TokenizeRequest& request) const {
  const Chat* chat = std::get_if<Chat>(&request.input);
  const std::string rendered = chat ? render_chat(*chat, model_) : "";
  return tokenizer_for("prompt", model_)
      .encode(chat ? rendered : std::get<std::string>(request.input),
              {.add_special_tokens = request.add_special_tokens.value_or(chat == nullptr)});
}

std::string Frontend::detokenize(std::span<const std::int64_t> ids, std::string_view field,
                                 DecodeOptions options) const {
  const std::vector<TokenId> tokens = checked_token_ids(ids, field, model_);
  // A long token is one byte to ask for, and a hundred to answer.
  std::size_t bytes = 0;
  for (const TokenId token : tokens) bytes += model_.token_bytes(token).size();
  require_of(field, bytes <= kMaxBufferedBytes,
             "the text would have {} bytes, more than the limit of {}", bytes, kMaxBufferedBytes);
  return tokenizer_for(field, model_).decode(tokens, options);
}

std::optional<RequestError> Frontend::defer(std::size_t input_bytes, std::function<void()> task) {
  Quota::Share memory = ledger_->bytes.take(input_bytes + kOverheadBytes);
  if (!memory) return out_of_memory(ledger_->bytes);
  threads_for(input_bytes).post([memory = std::move(memory), task = std::move(task)] { task(); });
  return std::nullopt;
}

bool Frontend::is_idle() const {
  return ledger_->answers.in_use() == 0;
}

FrontendStatus Frontend::status() const {
  return {.open_requests = static_cast<int>(ledger_->choices.in_use()),
          .preparing_requests = ledger_->preparing,
          .max_open_requests = options_.max_num_queued_reqs,
          .prompt_tokens = ledger_->metrics.prompt_tokens,
          .generation_tokens = ledger_->metrics.generation_tokens};
}

std::string Frontend::metrics_text() const {
  return ledger_->metrics.text(router_.status(), ledger_->preparing, options_.max_num_queued_reqs);
}

TaskQueue& Frontend::threads_for(std::size_t input_bytes) {
  return input_bytes < kLongInput ? short_texts_ : long_texts_;
}

}  // namespace weft
