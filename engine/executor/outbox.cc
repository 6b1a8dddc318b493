#include "weft/engine/executor/outbox.h"

#include <algorithm>
#include <utility>

namespace weft {
namespace {

std::size_t scored_bytes(std::size_t rows, int top_logprobs) {
  return sizeof(ScoredToken) * rows * (1 + top_logprobs);
}

}  // namespace

int most_top_logprobs(std::span<const SampleRow> rows) {
  int most = 0;
  for (const SampleRow& row : rows) most = std::max(most, row.top_logprobs);
  return most;
}

std::vector<SampledToken> Outbox::Parcel::collect() const {
  if (arrived_ == nullptr) return {};
  arrived_->synchronize();
  const int width = 1 + most_top_logprobs(rows_);
  std::vector<SampledToken> tokens;
  tokens.reserve(rows_.size());
  for (const ScoredToken* scored = scored_; const SampleRow& row : rows_) {
    SampledToken& token = tokens.emplace_back();
    token.slot = row.slot;
    token.chosen = {scored[0].token, scored[0].logprob};
    for (int i = 1; i <= row.top_logprobs; ++i) {
      token.top.push_back({scored[i].token, scored[i].logprob});
    }
    scored += width;
  }
  return tokens;
}

Outbox::Outbox(Device& device, int rows, int top_logprobs)
    : scored_(device.allocate(scored_bytes(rows, top_logprobs))) {
  for (Landing& landing : landings_) {
    landing = {device.allocate_host(scored_bytes(rows, top_logprobs)), device.make_event()};
  }
}

Outbox::Parcel Outbox::send(std::vector<SampleRow> rows, Stream& stream) {
  std::ranges::rotate(landings_, landings_.begin() + 1);
  const Landing& landing = landings_.front();
  stream.copy(landing.scored.get(), scored_.get(),
              scored_bytes(rows.size(), most_top_logprobs(rows)));
  stream.record(*landing.arrived);

  Parcel parcel;
  parcel.rows_ = std::move(rows);
  parcel.scored_ = reinterpret_cast<const ScoredToken*>(landing.scored.get());
  parcel.arrived_ = landing.arrived.get();
  return parcel;
}

}  // namespace weft
