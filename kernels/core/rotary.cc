#include <cmath>

#include "weft/kernels/core/attention.h"
#include "weft/kernels/core/check.h"

namespace weft {
namespace {

void check_head_norm(const Checker& checker, std::string_view name, const Norm& norm,
                     const RotateAndCache& op) {
  checker.that(norm.kind != NormKind::kLayer && !norm.bias.present(),
               "a head's norm must be RMS, without a bias");
  check_norm(checker, name, norm, op.qkv.dtype, op.heads.head_size);
}

}  // namespace

void check(const RotateAndCache& op) {
  const Checker checker("RotateAndCache");
  const HeadMap& heads = op.heads;
  checker.that(heads.query_heads >= 0 && heads.kv_heads >= 0, "a head count is negative");
  checker.that(heads.head_size > 0, "head_size must be positive");
  checker.floats("qkv", op.qkv);
  checker.matrix("qkv", op.qkv, op.qkv.dtype, op.qkv.rows,
                 (heads.query_heads + 2 * heads.kv_heads) * heads.head_size);
  checker.optional("sums", op.sums, DType::kI32, op.qkv.rows, op.qkv.cols);
  checker.that(op.rotary.pairs >= 0 && 2 * op.rotary.pairs <= heads.head_size,
               "rotary.pairs must be from 0 to half of head_size");
  checker.that(std::isfinite(op.rotary.magnitude) && op.rotary.magnitude > 0,
               "rotary.magnitude must be positive and finite");
  if (op.qkv.bytes() == 0) return;

  check_head_norm(checker, "query_norm", op.query_norm, op);
  check_head_norm(checker, "key_norm", op.key_norm, op);
  checker.that(
      op.rotary.pairs == 0 || (op.rotary.frequencies != nullptr && op.positions != nullptr),
      "rotating needs frequencies and positions");
  checker.that(op.cache_slots != nullptr, "cache_slots is null");
  const bool fp8 = op.cache.dtype == DType::kF8;
  checker.that(fp8 || op.cache.dtype == op.qkv.dtype,
               "the cache must have the dtype of qkv, or FP8");
  checker.that(fp8 || (op.cache.key_scales == nullptr && op.cache.value_scales == nullptr),
               "only an FP8 cache has scales");
  checker.that(heads.kv_heads == 0 || (op.cache.keys != nullptr && op.cache.values != nullptr),
               "the cache has no memory");
}

}  // namespace weft
