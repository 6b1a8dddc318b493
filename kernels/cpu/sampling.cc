#include <algorithm>
#include <array>
#include <functional>
#include <vector>

#include "weft/kernels/core/sampler.h"
#include "weft/kernels/cpu/ops.h"

namespace weft::cpu {
namespace {

using sampler::TokenKey;

// The Row of sampler.h, for one thread.
class LogitRow {
 public:
  LogitRow(const SampleTokens& op, int index) : logits_(op.vocab) {
    for (int first = 0; first < op.vocab; first += op.logits.cols) {
      const float* shard = sampler::logit_address(op, index, first);
      std::transform(shard, shard + std::min(op.logits.cols, op.vocab - first),
                     logits_.begin() + first, sampler::finite_logit);
    }
  }

  void replace(auto f) {
    for (int token = 0; token < size(); ++token) logits_[token] = f(token, logits_[token]);
  }

  TokenKey max(auto f) const {
    TokenKey best = 0;
    for (int token = 0; token < size(); ++token) best = std::max(best, f(token, logits_[token]));
    return best;
  }

  float sum(auto f) const {
    double total = 0;
    for (int token = 0; token < size(); ++token) total += f(token, logits_[token]);
    return static_cast<float>(total);
  }

  sampler::Bin find_bin(auto f, std::uint32_t target) const {
    std::array<std::uint32_t, sampler::kBins> weights{};
    for (int token = 0; token < size(); ++token) {
      const sampler::Vote vote = f(token, logits_[token]);
      if (vote.weight > 0) weights[vote.bin] += vote.weight;
    }
    int bin = sampler::kBins - 1;
    std::uint32_t above = 0;
    while (bin > 0 && above + weights[bin] < target) above += weights[bin--];
    return {.index = bin, .weight = weights[bin], .weight_above = above};
  }

  void list(TokenKey floor, auto emit) const {
    std::vector<TokenKey> keys;
    for (int token = 0; token < size(); ++token) {
      const TokenKey key = sampler::key_of(token, logits_[token]);
      if (key >= floor) keys.push_back(key);
    }
    std::ranges::sort(keys, std::greater());
    for (int place = 0; const TokenKey key : keys) emit(place++, key);
  }

  static bool leads() { return true; }

 private:
  int size() const { return static_cast<int>(logits_.size()); }

  std::vector<float> logits_;
};

}  // namespace

void run(const SampleTokens& op, ThreadPool& pool) {
  pool.for_each(op.rows, [&](int index) {
    LogitRow row(op, index);
    sampler::sample(row, op, index);
  });
}

void run(const WriteRecords& op, ThreadPool& pool) {
  pool.for_each(op.count, [&](int index) {
    const auto [slot, entries] = op.slots[index];
    std::fill_n(sampler::records_of(op.out, slot, op.vocab), op.vocab, TokenRecord{});
    for (int i = entries.begin; i < entries.end; ++i) sampler::write_entry(op, slot, i);
  });
}

}  // namespace weft::cpu
