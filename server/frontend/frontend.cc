#include "weft/server/frontend/frontend.h"

#include <utility>

#include "weft/server/frontend/answer.h"
#include "weft/server/frontend/validate.h"

namespace weft {
namespace {

// Of each kind, short and long.
constexpr int kTextThreads = 4;
// About 16,000 tokens. The largest request is 128 times that, and takes seconds to tokenize.
constexpr std::size_t kLongInput = 64 << 10;

}  // namespace

Frontend::Frontend(ServedModel model, Replica& replica)
    : model_(std::move(model)),
      replica_(replica),
      short_texts_("weft-text", kTextThreads),
      long_texts_("weft-long-text", kTextThreads) {}

void Frontend::defer(std::size_t input_size, std::function<void()> task) {
  (input_size < kLongInput ? short_texts_ : long_texts_).post(std::move(task));
}

void Frontend::generate(Request request, std::shared_ptr<AnswerSink> sink,
                        std::stop_token cancelled) {
  const std::size_t size =
      std::visit([](const auto& input) { return input.size(); }, request.prompt);
  defer(size, [this, request = std::move(request), sink = std::move(sink),
               cancelled = std::move(cancelled)] {
    if (cancelled.stop_requested()) return;
    try {
      Job job = make_job(next_job_++, request, model_);
      auto answer = std::make_shared<Answer>(model_.tokenizer, job.prompt, request.stop, sink);
      replica_.submit(std::move(job), std::move(answer), cancelled);
    } catch (const std::exception& error) {
      sink->on_error(RequestError::from(error));
    }
  });
}

std::vector<TokenId> Frontend::tokenize(std::string_view text, EncodeOptions options) const {
  return tokenizer_of(model_).encode(text, options);
}

std::string Frontend::detokenize(std::span<const std::int64_t> ids, DecodeOptions options) const {
  return tokenizer_of(model_).decode(checked_token_ids(ids, "token_ids", model_), options);
}

}  // namespace weft
