#include "weft/server/frontend/answer_buffer.h"

#include <fmt/core.h>

#include <iterator>
#include <utility>

#include "weft/server/frontend/validate.h"

namespace weft {
namespace {

// On the wire this stays well under the 4 MiB that gRPC clients accept.
constexpr std::size_t kBatchBytes = 256 << 10;

}  // namespace

std::size_t bytes_of(const Delta& delta) {
  std::size_t bytes = delta.text.size() + delta.reasoning.size();
  for (const ToolCall& call : delta.calls) bytes += call.name.size() + call.arguments.size();
  for (const AnswerToken& token : delta.tokens) bytes += bytes_of_token(token.top.size());
  return bytes;
}

std::size_t bytes_of_token(std::size_t alternatives) {
  return sizeof(AnswerToken) + alternatives * sizeof(TokenLogprob);
}

AnswerBuffer::AnswerBuffer(Delivery delivery, std::function<void()> wake, std::size_t capacity)
    : delivery_(delivery), wake_(std::move(wake)), capacity_(capacity) {}

std::optional<Progress> AnswerBuffer::take() {
  const std::lock_guard lock(mutex_);
  reader_waits_ = !has_news();
  if (reader_waits_) return std::nullopt;

  end_taken_ = end_ && batches_.size() <= 1;
  Progress progress = end_taken_ ? *end_ : Progress{};
  if (!batches_.empty()) {
    for (auto& [index, delta] : batches_.front().choices) {
      progress.deltas.push_back(std::move(delta));
    }
    bytes_ -= batches_.front().bytes;
    batches_.pop_front();
  }
  return progress;
}

template <typename Change>
void AnswerBuffer::update(Change change) {
  {
    const std::lock_guard lock(mutex_);
    if (end_) return;
    change();
    if (!has_news() || !std::exchange(reader_waits_, false)) return;
  }
  wake_();
}

void AnswerBuffer::accept() {
  update([&] {
    if (batches_.empty()) batches_.emplace_back();
  });
}

void AnswerBuffer::add(Delta delta) {
  update([&] { append(std::move(delta)); });
}

void AnswerBuffer::finish(Delta last, const Usage& usage) {
  update([&] {
    append(std::move(last));
    end_ = Progress{.usage = usage};
  });
}

void AnswerBuffer::fail(RequestError error) {
  update([&] {
    // A stream keeps the text that it has earned, unless that is what there is no room for.
    if (delivery_ == Delivery::kWhole || error.kind == RequestError::Kind::kOverloaded) {
      batches_.clear();
      bytes_ = 0;
    }
    if (!batches_.empty()) batches_.emplace_back();  // The error comes alone.
    end_ = Progress{.error = std::move(error)};
  });
}

std::optional<RequestError> AnswerBuffer::overflow_from(const Delta& delta) const {
  const std::size_t more = bytes_of(delta);
  const std::lock_guard lock(mutex_);
  if (bytes_ + more <= capacity_) return std::nullopt;
  if (delivery_ == Delivery::kStream) {
    return RequestError{
        RequestError::Kind::kOverloaded,
        fmt::format("more than {} bytes of the answer were waiting to be read; read faster, or "
                    "ask for fewer choices or logprobs",
                    capacity_)};
  }
  return RequestError{RequestError::Kind::kInvalid,
                      fmt::format("the answer outgrew the limit of {} bytes; stream it, or ask for "
                                  "fewer choices, tokens or logprobs",
                                  capacity_)};
}

void AnswerBuffer::require_room_for_echo(std::size_t of_one_prompt, std::size_t of_all) const {
  require_of("echo", (delivery_ == Delivery::kStream ? of_one_prompt : of_all) <= capacity_,
             "with echo the answer would outgrow the limit of {} bytes; ask for fewer prompts, "
             "choices or logprobs",
             capacity_);
}

void AnswerBuffer::append(Delta delta) {
  if (batches_.empty() || (delivery_ == Delivery::kStream && batches_.back().bytes > kBatchBytes)) {
    batches_.emplace_back();
  }
  const std::size_t bytes = bytes_of(delta);
  bytes_ += bytes;
  batches_.back().bytes += bytes;

  Delta& held = batches_.back().choices[delta.index];
  held.index = delta.index;
  held.text += delta.text;
  held.tokens.insert(held.tokens.end(), std::make_move_iterator(delta.tokens.begin()),
                     std::make_move_iterator(delta.tokens.end()));
  held.finish = delta.finish;
  held.reasoning += delta.reasoning;
  for (ToolCall& call : delta.calls) append_call(held.calls, std::move(call));
  held.awaits_results = delta.awaits_results;
}

bool AnswerBuffer::has_news() const {
  if (end_) return !end_taken_;
  return delivery_ == Delivery::kStream && !batches_.empty();
}

}  // namespace weft
