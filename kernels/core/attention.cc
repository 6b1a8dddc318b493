#include "weft/kernels/core/attention.h"

#include <fmt/core.h>

#include <cmath>

#include "weft/kernels/core/check.h"

namespace weft {
namespace {

void check_heads(const Checker& checker, const HeadMap& heads) {
  checker.that(heads.head_size > 0, "the head size must be positive");
  checker.that(heads.offset >= 0 && heads.offset < heads.group,
               "the head offset must lie inside the first group");
  checker.that(heads.query_heads >= 0, "the number of query heads is negative");
  const int needed = heads.query_heads == 0 ? 0 : heads.kv_head_of(heads.query_heads - 1) + 1;
  if (heads.kv_heads != needed) {
    checker.fail(fmt::format("{} query heads at offset {} in groups of {} use {} KV heads, not {}",
                             heads.query_heads, heads.offset, heads.group, needed, heads.kv_heads));
  }
}

void check_batch(const Checker& checker, const SegmentList& batch, int rows) {
  if (batch.decode_count < 0 || batch.decode_count > batch.count || batch.decode_count > rows) {
    checker.fail(fmt::format("{} rows cannot form {} segments of which {} decode", rows,
                             batch.count, batch.decode_count));
  }
  checker.that(rows == 0 || (batch.count > 0 && batch.segments != nullptr),
               "the rows have no segments");
}

}  // namespace

void check(const Attention& op) {
  const Checker checker("Attention");
  check_heads(checker, op.heads);
  checker.that(op.sm_budget >= 0, "sm_budget is negative; 0 stands for all SMs");
  const int rows = op.queries.rows;
  const int width = op.heads.query_heads * op.heads.head_size;
  checker.floats("queries", op.queries);
  checker.matrix("queries", op.queries, op.queries.dtype, rows, width);
  checker.matrix("out", op.out, op.queries.dtype, rows, width);
  if (op.cache.dtype != DType::kF8 && op.cache.dtype != op.queries.dtype) {
    checker.fail(fmt::format("the cache is {}, expected {} or FP8", name_of(op.cache.dtype),
                             name_of(op.queries.dtype)));
  }
  checker.that(op.cache.dtype == DType::kF8 ||
                   (op.cache.key_scales == nullptr && op.cache.value_scales == nullptr),
               "only an FP8 cache has scales");
  checker.that(std::isfinite(op.scale) && op.scale > 0, "the scale must be positive and finite");
  checker.that(op.window >= 0, "the window is negative; 0 means none");
  checker.that(std::isfinite(op.soft_cap) && op.soft_cap >= 0,
               "soft_cap must be finite and not negative; 0 means none");
  check_batch(checker, op.batch, rows);
  if (op.out.bytes() == 0) return;
  checker.that(!op.alibi.square_root || op.alibi.slopes != nullptr,
               "alibi.square_root needs alibi.slopes");
  checker.that(op.cache.keys != nullptr && op.cache.values != nullptr && op.cache.blocks > 0,
               "the cache has no blocks");
  checker.that(op.batch.block_table != nullptr, "the block table is missing");
}

}  // namespace weft
