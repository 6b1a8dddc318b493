#include "weft/server/frontend/generation.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "weft/server/common/log.h"
#include "weft/server/frontend/answer_plan.h"
#include "weft/server/frontend/validate.h"

namespace weft {
namespace {

// A gRPC client gives up at its deadline, which by the server's clock is a little early: the
// timeout took time to arrive, and was rounded up to three digits.
Generation::Clock::duration slack_of(Generation::Clock::duration timeout) {
  return std::chrono::milliseconds(250) + timeout / 100;
}

Outcome outcome_of(RequestError::Kind kind) {
  using enum RequestError::Kind;
  switch (kind) {
    case kInvalid:
      return Outcome::kInvalid;
    case kUnauthenticated:
      return Outcome::kUnauthenticated;
    case kOverloaded:
      return Outcome::kOverloaded;
    case kDeadline:
      return Outcome::kDeadline;
    case kUnavailable:
      return Outcome::kUnavailable;
    case kInternal:
      break;
  }
  return Outcome::kInternal;
}

void want_for_next_entry(GrammarSpec spec, Order& order) {
  constexpr std::size_t kMaxGrammars = 16;
  auto& all = order.wanted_grammars;
  auto wanted = std::ranges::find(all, spec, &Order::WantedGrammar::spec);
  if (wanted == all.end()) wanted = all.insert(all.end(), {std::move(spec)});
  require_of("prompt", all.size() <= kMaxGrammars,
             "the prompts need more than {} different grammars", kMaxGrammars);
  wanted->entries.push_back(order.entries.size());
}

}  // namespace

Generation::Generation(std::shared_ptr<Ledger> ledger, RequestLabel label,
                       std::shared_ptr<AnswerBuffer> answer)
    : ledger_(std::move(ledger)), label_(std::move(label)), answer_(std::move(answer)) {}

Generation::~Generation() {
  if (alarm_) ledger_->alarms.cancel(*alarm_);
  on_abort("the server is shutting down");  // Only if a queue dropped it.
}

void Generation::admit(int choices, Quota::Share places, Quota::Share memory,
                       std::optional<Clock::time_point> deadline) {
  choice_count_ = choices;
  preparing_ = choices;
  ledger_->preparing += choices;
  places_ = std::move(places);
  memory_ = std::move(memory);
  deadline_ = deadline;

  const auto if_alive = [weak = weak_from_this()](void (Generation::*method)()) {
    return [weak, method] {
      if (const auto self = weak.lock()) (*self.*method)();
    };
  };
  if (deadline) alarm_ = ledger_->alarms.set(*deadline, if_alive(&Generation::expire));
  on_cancel_.emplace(answer_->cancelled(), if_alive(&Generation::on_cancel));
}

Order Generation::prepare(Request request, JobId first_job, const ServedModel& model) {
  const Job settings = job_settings(request, model);
  const StopMatcher stops(request.stop);
  first_job_ = first_job;
  choices_.reserve(choice_count_);
  Order order{.listener = shared_from_this(), .cancelled = stop_.get_token()};
  for (const Prompt& input : request.prompts) {
    if (ended_) return {};
    EncodedPrompt prompt = encode_prompt(input, settings.max_tokens > 0, model);
    AnswerPlan plan = plan_answer(input, prompt, request.grammar, model.chat_format);
    if (plan.grammar) want_for_next_entry(*std::move(plan.grammar), order);
    const std::uint64_t seed = request.seed ? *request.seed : random_bits();
    prompts_.push_back({.tokens = static_cast<int>(prompt.tokens.size())});
    prompt_tokens_ += prompts_.back().tokens;
    if (request.echo) {
      const std::size_t bytes = settings.choices * bytes_of_token(settings.sampling.top_logprobs);
      answer_->require_room_for_echo(bytes * prompts_.back().tokens, bytes * prompt_tokens_);
    }
    choices_.resize(choices_.size() + settings.choices,
                    {.text = ChoiceText(prompt, request, stops, std::move(plan.parser), seed,
                                        model.tokenizer)});
    Job& job = order.entries.emplace_back(Order::Entry{settings}).job;
    job.id = first_job++;
    job.prompt = std::move(prompt.tokens);
    job.sampling.seed = seed;
  }
  return order;
}

std::optional<RequestError> Generation::reserve_matchers(int choices, std::size_t bytes_each,
                                                         const std::string& field) {
  Quota& quota = ledger_->matcher_bytes;
  const std::size_t most = quota.total() / 4;
  matcher_bytes_ += choices * bytes_each;
  if (matcher_bytes_ > most) {
    return RequestError{
        RequestError::Kind::kInvalid,
        fmt::format("{} is too large for {} choices: each may take {} bytes to follow it, and a "
                    "request may take {}; lower n, or send fewer prompts or properties",
                    field, choice_count_, bytes_each, most),
        field};
  }
  if (matchers_.emplace_back(quota.take(choices * bytes_each))) return std::nullopt;
  return RequestError{RequestError::Kind::kOverloaded,
                      fmt::format("the server is overloaded: its requests take all of the {} bytes "
                                  "that they may to follow their grammars; try again later",
                                  quota.total())};
}

void Generation::accept() {
  stop_preparing();
  answer_->accept();
}

void Generation::fail(RequestError error) {
  if (!end(outcome_of(error.kind))) return;
  stop_.request_stop();
  answer_->fail(std::move(error));
}

bool Generation::on_output(JobOutput output) {
  const int per_prompt = choice_count_ / static_cast<int>(prompts_.size());
  const int index = static_cast<int>(output.job - first_job_) * per_prompt + output.choice;
  Choice& choice = choices_[index];
  if (ended_ || !choice.text) return false;

  account(output, choice);
  Delta delta = choice.text->push(std::move(output));
  delta.index = index;
  if (std::optional<RequestError> overflow = answer_->overflow_from(delta)) {
    fail(*std::move(overflow));
    return false;
  }
  if (delta.finish) {
    reasoning_tokens_ += choice.text->reasoning_tokens();
    choice.text.reset();
    ++finished_choices_;
    any_was_cut_ |= delta.finish == FinishReason::kLength;
  }
  if (finished_choices_ < choice_count_) {
    answer_->add(std::move(delta));
  } else if (end(any_was_cut_ ? Outcome::kLength : Outcome::kStop)) {
    answer_->finish(std::move(delta),
                    {prompt_tokens_, completion_tokens_, cached_tokens_, reasoning_tokens_});
  }
  return choice.text.has_value();
}

void Generation::on_abort(const std::string& cause) {
  fail({RequestError::Kind::kUnavailable, cause});
}

void Generation::on_fault(const std::string& cause) {
  fail({RequestError::Kind::kInternal, cause});
}

void Generation::on_invalid(const std::string& field, const std::string& cause) {
  fail({RequestError::Kind::kInvalid, cause, field});
}

void Generation::on_cancel() {
  if (deadline_ && Clock::now() + slack_of(*deadline_ - arrival_) >= *deadline_) return expire();
  if (end(Outcome::kCancelled)) stop_.request_stop();
}

void Generation::expire() {
  fail({RequestError::Kind::kDeadline,
        fmt::format("the request did not end within its deadline or the server's "
                    "--request-timeout, which left it {:.3g} s",
                    Metrics::Seconds(std::max(*deadline_, arrival_) - arrival_).count())});
}

void Generation::account(const JobOutput& output, Choice& choice) {
  Metrics& metrics = ledger_->metrics;
  PromptState& prompt = prompts_[output.job - first_job_];
  if (!std::exchange(prompt.was_read, true)) {
    cached_tokens_ += output.cached_prompt_tokens;
    metrics.prompt_tokens += prompt.tokens;
  }
  if (!output.token) return;

  const Clock::time_point now = Clock::now();
  ++metrics.generation_tokens;
  if (completion_tokens_++ == 0) {
    first_token_s_ = Metrics::Seconds(now - arrival_).count();
    metrics.time_first_token(now - arrival_);
  }
  if (choice.last_token) metrics.time_next_token(now - *choice.last_token);
  choice.last_token = now;
}

void Generation::stop_preparing() {
  ledger_->preparing -= preparing_.exchange(0);
}

// Comes before the client hears of the end, so that it finds its place free and its figures
// counted.
bool Generation::end(Outcome outcome) {
  if (ended_.exchange(true)) return false;
  stop_preparing();
  places_.reset();
  const Metrics::Seconds duration = Clock::now() - arrival_;
  ledger_->metrics.count_request(outcome);
  if (outcome == Outcome::kStop || outcome == Outcome::kLength) {
    ledger_->metrics.time_request(duration);
  }
  if (ledger_->logs_requests) log(outcome, duration);
  return true;
}

void Generation::log(Outcome outcome, Metrics::Seconds duration) const {
  std::vector<LogField> fields = {{"id", label_.id},
                                  {"api", label_.api},
                                  {"outcome", name_of(outcome)},
                                  {"choices", choice_count_},
                                  {"prompt_tokens", prompt_tokens_.load()},
                                  {"cached_tokens", cached_tokens_.load()},
                                  {"completion_tokens", completion_tokens_.load()}};
  if (first_token_s_ > 0) fields.push_back({"first_token_s", first_token_s_.load()});
  fields.push_back({"duration_s", duration.count()});
  log_event("request", fields);
}

}  // namespace weft
