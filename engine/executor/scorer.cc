#include "weft/engine/executor/scorer.h"

#include <algorithm>
#include <utility>

namespace weft {

Scorer::Scorer(Device& device, const StepLimits& limits, std::int32_t* last_tokens)
    : vocab_size_(limits.vocab_size),
      last_tokens_(last_tokens),
      mailbox_(device, Mailbox::bytes_for<SampleRow>(limits.rows) +
                           Mailbox::bytes_for<std::int32_t>(limits.rows)),
      outbox_(device, limits.rows, limits.top_logprobs) {}

Scorer::Rows Scorer::rows_for(std::span<const Scoring> scorings, const StepLayout& layout) const {
  Rows rows{.in_step = layout.scored_rows};
  for (const Scoring& scoring : scorings) {
    for (const TokenId token : scoring.following) {
      rows.settings.push_back({.slot = scoring.slot,
                               .top_logprobs = std::min(scoring.top_logprobs, vocab_size_),
                               .given_token = token});
    }
  }
  return rows;
}

Outbox::Parcel Scorer::enqueue(Rows rows, const Matrix& hidden, ForwardPass& pass) {
  const int total = static_cast<int>(rows.settings.size());
  if (total == 0) return {};
  const SampleRow* settings = mailbox_.put(rows.settings);
  const std::int32_t* in_step = mailbox_.put(rows.in_step);
  mailbox_.send(pass.stream());

  const int top_logprobs = most_top_logprobs(rows.settings);
  for (int first = 0; first < total; first += pass.max_head_rows()) {
    const int count = std::min(pass.max_head_rows(), total - first);
    pass.stream().launch(SampleTokens{.logits = pass.apply_head(hidden, in_step + first, count),
                                      .rows = count,
                                      .vocab = vocab_size_,
                                      .settings = settings + first,
                                      .last_tokens = last_tokens_,
                                      .out = outbox_.out() + first * (1 + top_logprobs),
                                      .max_top_logprobs = top_logprobs});
  }
  return outbox_.send(std::move(rows.settings), pass.stream());
}

}  // namespace weft
