#include "weft/engine/executor/sampler.h"

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "weft/engine/executor/record_keeper.h"

namespace weft {
namespace {

std::size_t mask_words(const StepLimits& limits) {
  return ceil_div(limits.vocab_size, 32);
}

}  // namespace

Sampler::Sampler(Device& device, const StepLimits& limits, const SlotRecords& records)
    : limits_(limits),
      records_(records),
      mailbox_(device, Mailbox::bytes_for<SampleRow>(limits.slots) +
                           Mailbox::bytes_for<std::uint32_t>(limits.slots * mask_words(limits))),
      last_tokens_(device.allocate((limits.slots + 1) * sizeof(std::int32_t))),
      outbox_(device, limits.slots, limits.top_logprobs) {}

std::vector<SampleRow> Sampler::rows_for(std::span<const Span> spans, const SlotTable& slots) {
  const int vocab_size = slots.limits().vocab_size;
  std::vector<SampleRow> rows;
  for (const Span& span : spans) {
    if (!span.sample) continue;
    const SamplingParams& params = slots[span.slot].sampling;
    const int min_length = slots[span.slot].min_length;
    const int length = span.position + span.size();
    rows.push_back({.seed = params.seed,
                    .position = length,
                    .slot = span.slot,
                    .temperature = params.temperature,
                    .top_p = params.top_p,
                    .top_k = params.top_k,
                    .top_logprobs = std::min(params.top_logprobs, vocab_size),
                    .min_p = params.min_p,
                    .uses_records = uses_records(params, min_length, length),
                    .penalties = {.repetition = params.repetition_penalty,
                                  .presence = params.presence_penalty,
                                  .frequency = params.frequency_penalty,
                                  .masks_stops = length < min_length}});
  }
  return rows;
}

Outbox::Parcel Sampler::enqueue(std::vector<SampleRow> rows, std::span<const TokenMask> masks,
                                const Matrix& logits, int logit_rows, Stream& stream) {
  const std::vector<std::uint32_t> mask_bits = attach(masks, rows);
  const std::size_t wanted = rows.size();
  rows.resize(logit_rows, {.slot = limits_.slots});
  const SampleTokens op{.logits = logits,
                        .rows = logit_rows,
                        .vocab = limits_.vocab_size,
                        .settings = mailbox_.put(rows),
                        .masks = mailbox_.put(mask_bits),
                        .records = records_,
                        .last_tokens = last_tokens(),
                        .out = outbox_.out(),
                        .max_top_logprobs = most_top_logprobs(rows)};
  mailbox_.send(stream);
  stream.launch(op);
  rows.resize(wanted);
  return outbox_.send(std::move(rows), stream);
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
