#include "weft/engine/executor/sampler.h"

#include <algorithm>
#include <stdexcept>

namespace weft {
namespace {

std::size_t mask_words(const StepLimits& limits) {
  return ceil_div(limits.vocab_size, 32);
}

std::size_t scored_bytes(int rows, int top_logprobs) {
  return sizeof(ScoredToken) * rows * (1 + top_logprobs);
}

}  // namespace

std::vector<SampledToken> Sampler::Draw::collect() const {
  arrived_->synchronize();
  std::vector<SampledToken> tokens;
  tokens.reserve(rows_.size());
  for (const ScoredToken* scored = scored_; const SampleRow& row : rows_) {
    SampledToken& token = tokens.emplace_back();
    token.slot = row.slot;
    token.chosen = {scored[0].token, scored[0].logprob};
    for (int i = 1; i <= row.top_logprobs; ++i) {
      token.top.push_back({scored[i].token, scored[i].logprob});
    }
    scored += width_;
  }
  return tokens;
}

Sampler::Sampler(Device& device, const StepLimits& limits)
    : limits_(limits),
      mailbox_(device, Mailbox::bytes_for<SampleRow>(limits.slots) +
                           Mailbox::bytes_for<std::uint32_t>(limits.slots * mask_words(limits))),
      last_tokens_(device.allocate((limits.slots + 1) * sizeof(std::int32_t))),
      scored_(device.allocate(scored_bytes(limits.slots, limits.top_logprobs))) {
  for (Landing& landing : landings_) {
    landing = {device.allocate_host(scored_bytes(limits.slots, limits.top_logprobs)),
               device.make_event()};
  }
}

std::vector<SampleRow> Sampler::rows_for(std::span<const Span> spans, const SlotTable& slots) {
  const int vocab_size = slots.limits().vocab_size;
  std::vector<SampleRow> rows;
  for (const Span& span : spans) {
    if (!span.sample) continue;
    const SamplingParams& params = slots[span.slot].sampling;
    rows.push_back({.seed = params.seed,
                    .position = span.position + span.size(),
                    .slot = span.slot,
                    .temperature = params.temperature,
                    .top_p = params.top_p,
                    .top_k = params.top_k,
                    .top_logprobs = std::min(params.top_logprobs, vocab_size)});
  }
  return rows;
}

Sampler::Draw Sampler::enqueue(std::vector<SampleRow> rows, std::span<const TokenMask> masks,
                               const Matrix& logits, int logit_rows, Stream& stream) {
  const std::vector<std::uint32_t> mask_bits = attach(masks, rows);
  int top_logprobs = 0;
  for (const SampleRow& row : rows) top_logprobs = std::max(top_logprobs, row.top_logprobs);

  std::ranges::rotate(landings_, landings_.begin() + 1);
  const Landing& landing = landings_.front();
  Draw draw;
  draw.rows_ = rows;
  draw.width_ = 1 + top_logprobs;
  draw.scored_ = reinterpret_cast<const ScoredToken*>(landing.scored.get());
  draw.arrived_ = landing.arrived.get();

  rows.resize(logit_rows, {.slot = limits_.slots});
  const SampleTokens op{.logits = logits,
                        .rows = logit_rows,
                        .vocab = limits_.vocab_size,
                        .settings = mailbox_.put(rows),
                        .masks = mailbox_.put(mask_bits),
                        .last_tokens = reinterpret_cast<std::int32_t*>(last_tokens_.get()),
                        .out = reinterpret_cast<ScoredToken*>(scored_.get()),
                        .max_top_logprobs = top_logprobs};
  mailbox_.send(stream);
  stream.launch(op);
  stream.copy(landing.scored.get(), scored_.get(), scored_bytes(logit_rows, top_logprobs));
  stream.record(*landing.arrived);
  return draw;
}

std::vector<std::uint32_t> Sampler::attach(std::span<const TokenMask> masks,
                                           std::vector<SampleRow>& rows) const {
  std::vector<std::uint32_t> bits;
  for (int index = 0; const TokenMask& mask : masks) {
    const auto row = std::ranges::find(rows, mask.slot, &SampleRow::slot);
    if (row == rows.end() || row->mask >= 0 || mask.allowed.size() != mask_words(limits_)) {
      throw std::invalid_argument(
          "bad step: a mask must cover the vocabulary, and be the only one of a slot that samples");
    }
    row->mask = index++;
    bits.insert(bits.end(), mask.allowed.begin(), mask.allowed.end());
  }
  return bits;
}

}  // namespace weft
