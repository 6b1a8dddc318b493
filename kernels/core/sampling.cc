#include "weft/kernels/core/sampling.h"

#include <cmath>

#include "weft/kernels/core/check.h"

namespace weft {

void check(const CapLogits& op) {
  const Checker checker("CapLogits");
  checker.matrix("logits", op.logits, DType::kF32, op.logits.rows, op.logits.cols);
  checker.that(op.cap > 0 && std::isfinite(op.cap), "cap must be positive and finite");
}

void check(const SampleTokens& op) {
  const Checker checker("SampleTokens");
  checker.matrix("logits", op.logits, DType::kF32, op.logits.rows, op.logits.cols);
  checker.that(op.rows >= 0, "rows is negative");
  checker.that(op.vocab > 0, "vocab must be positive");
  checker.that(op.max_top_logprobs >= 0 && op.max_top_logprobs <= kMaxTopLogprobs,
               "max_top_logprobs must be from 0 to kMaxTopLogprobs");
  if (op.rows == 0) return;
  checker.that(op.logits.rows % op.rows == 0, "logits must have `rows` rows for each shard");
  checker.that(std::int64_t{op.logits.rows / op.rows} * op.logits.cols >= op.vocab,
               "the shards of logits hold fewer than `vocab` tokens");
  checker.that(op.settings != nullptr && op.last_tokens != nullptr && op.out != nullptr,
               "settings, last_tokens or out is null");
  checker.that((op.records.records == nullptr) == (op.records.biases == nullptr),
               "records and biases come together");
}

void check(const WriteRecords& op) {
  const Checker checker("WriteRecords");
  checker.that(op.count >= 0, "count is negative");
  checker.that(op.vocab > 0, "vocab must be positive");
  if (op.count == 0) return;
  checker.that(op.slots != nullptr && op.entries != nullptr, "slots or entries is null");
  checker.that(op.out.records != nullptr && op.out.biases != nullptr, "records or biases is null");
}

}  // namespace weft
