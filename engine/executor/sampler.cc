#include "weft/engine/executor/sampler.h"

#include <algorithm>
#include <stdexcept>
#include <string>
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
  attach(masks, rows);
  const std::size_t wanted = rows.size();
  rows.resize(logit_rows, {.slot = limits_.slots});
  const SampleTokens op{.logits = logits,
                        .rows = logit_rows,
                        .vocab = limits_.vocab_size,
                        .settings = mailbox_.put(rows),
                        .masks = mailbox_.put(mask_bits_),
                        .records = records_,
                        .last_tokens = last_tokens(),
                        .out = outbox_.out(),
                        .max_top_logprobs = most_top_logprobs(rows)};
  mailbox_.send(stream);
  stream.launch(op);
  rows.resize(wanted);
  return outbox_.send(std::move(rows), stream);
}

void Sampler::attach(std::span<const TokenMask> masks, std::vector<SampleRow>& rows) {
  const auto require = [](bool holds, const char* problem) {
    if (!holds) throw std::invalid_argument(std::string("bad step: a mask ") + problem);
  };
  const std::size_t words = mask_words(limits_);
  mask_bits_.clear();
  for (const auto& [slot, allowed] : masks) {
    const auto row = std::ranges::find(rows, slot, &SampleRow::slot);
    require(row != rows.end() && row->mask < 0, "must be the only one of a slot that samples");
    require(allowed.size() <= words, "is longer than the vocabulary");
    if (allowed.size() == words) {
      mask_bits_.insert(mask_bits_.end(), allowed.begin(), allowed.end());
    } else if (!allowed.empty()) {
      const auto bits = mask_bits_.insert(mask_bits_.end(), words, 0);
      for (const std::uint32_t token : allowed) {
        require(std::cmp_less(token, limits_.vocab_size), "lists a token past the vocabulary");
        bits[token / 32] |= std::uint32_t{1} << (token % 32);
      }
    }
    require(!mask_bits_.empty(), "has none before it to repeat");
    row->mask = static_cast<int>(mask_bits_.size() / words) - 1;
  }
}

}  // namespace weft
