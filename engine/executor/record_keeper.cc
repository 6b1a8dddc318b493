#include "weft/engine/executor/record_keeper.h"

#include <algorithm>

namespace weft {

static_assert(kMaxLogitBiases <= kMaxBiases);

bool uses_records(const SamplingParams& sampling, int min_length, int length) {
  return sampling.has_penalties() || !sampling.logit_bias.empty() || length < min_length;
}

RecordKeeper::RecordKeeper(Device& device, const StepLimits& limits)
    : vocab_size_(limits.vocab_size),
      records_(device.allocate(sizeof(TokenRecord) * limits.slots * limits.vocab_size)),
      biases_(device.allocate(sizeof(float) * limits.slots * kMaxBiases)),
      // One admission has at most an entry for each token of the vocabulary.
      mailbox_(device, Mailbox::bytes_for<WriteRecords::Slot>(limits.slots) +
                           Mailbox::bytes_for<WriteRecords::Entry>(
                               std::max<std::size_t>(kMaxListedTokens, limits.vocab_size))),
      entry_of_(limits.vocab_size, -1) {}

SlotRecords RecordKeeper::records() const {
  return {reinterpret_cast<TokenRecord*>(records_.get()), reinterpret_cast<float*>(biases_.get())};
}

void RecordKeeper::enqueue(std::span<const Admission> admissions, Stream& stream) {
  for (const Admission& admission : admissions) {
    if (uses_records(admission.sampling, admission.min_length, 0)) add_entries(admission);
  }
  if (slots_.empty()) return;
  const WriteRecords op{.slots = mailbox_.put(slots_),
                        .count = static_cast<int>(slots_.size()),
                        .entries = mailbox_.put(entries_),
                        .vocab = vocab_size_,
                        .out = records()};
  mailbox_.send(stream);
  stream.launch(op);
  slots_.clear();
  entries_.clear();
}

void RecordKeeper::add_entries(const Admission& admission) {
  const int first = static_cast<int>(entries_.size());
  const auto entry = [&](TokenId token) -> WriteRecords::Entry& {
    if (entry_of_[token] < 0) {
      entry_of_[token] = static_cast<int>(entries_.size());
      entries_.push_back({token});
    }
    return entries_[entry_of_[token]];
  };
  for (const TokenId token : admission.prompt) entry(token).record.in_prompt = 1;
  for (const TokenId token : admission.output) entry(token).record.count_once();
  for (const TokenId token : admission.stop_tokens) entry(token).record.stops = 1;
  for (std::uint32_t place = 0; const auto& [token, bias] : admission.sampling.logit_bias) {
    entry(token).record.bias = ++place;
    entry(token).bias = bias;
  }
  for (const WriteRecords::Entry& added : std::span(entries_).subspan(first)) {
    entry_of_[added.token] = -1;
  }
  slots_.push_back({admission.slot, {first, static_cast<int>(entries_.size())}});
}

}  // namespace weft
