#include "weft/kernels/core/experts.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "weft/kernels/core/check.h"

namespace weft {
namespace {

// Each expert in use may end in a block of one row.
std::int64_t most_blocks(int tokens, int per_token, int own_experts, int block_rows) {
  const std::int64_t choices = std::int64_t{tokens} * std::min(per_token, own_experts);
  const std::int64_t used = std::min<std::int64_t>(choices, own_experts);
  return std::min(used + (choices - used) / block_rows,
                  std::int64_t{own_experts} * ceil_div(tokens, block_rows));
}

void check_routes(const Checker& checker, const Routes& routes, int tokens) {
  checker.within("the experts per token", routes.per_token, 1, kMaxExpertsPerToken);
  checker.within("the tokens", tokens, 0, std::numeric_limits<int>::max() / kMaxExperts);
  checker.that(tokens == 0 || (routes.places != nullptr && routes.weights != nullptr),
               "the routes' places or weights are null");
}

}  // namespace

ExpertBlocks blocks_for(int tokens, int per_token, int all_experts, int own_experts) {
  // An expert's weights are read once for each of its blocks, so most experts should fit in one.
  const auto twice_the_mean =
      static_cast<unsigned>(2 * std::int64_t{tokens} * per_token / all_experts);
  const int block_rows = std::clamp(static_cast<int>(std::bit_ceil(twice_the_mean)),
                                    kLeastExpertBlockRows, kMostExpertBlockRows);
  return {.count = static_cast<int>(most_blocks(tokens, per_token, own_experts, block_rows)),
          .block_rows = block_rows,
          .experts = own_experts};
}

void check(const RouteTokens& op) {
  const Checker checker("RouteTokens");
  const int tokens = op.logits.rows;
  checker.matrix("logits", op.logits, DType::kF32, tokens, op.logits.cols);
  check_routes(checker, op.routes, tokens);
  checker.within("the columns of logits", op.logits.cols, op.routes.per_token, kMaxExperts);
  checker.that(op.own.begin >= 0 && op.own.begin <= op.own.end && op.own.end <= op.logits.cols,
               "own is not a range of the experts");
  check_blocks(checker, op.blocks);
  checker.that(op.blocks.experts == op.own.size(), "the blocks are not for the own experts");
  checker.that(op.blocks.count >=
                   most_blocks(tokens, op.routes.per_token, op.own.size(), op.blocks.block_rows),
               "the blocks are too few to hold every routing");
}

void check(const DispatchRows& op) {
  const Checker checker("DispatchRows");
  const Matrix& x = op.x.values;
  checker.rows("x", op.x, x.dtype, x.rows, x.cols);
  checker.rows("out", op.out, x.dtype, op.out.values.rows, x.cols);
  checker.that(op.out.format() == op.x.format(), "out does not have the format of x");
  check_routes(checker, op.routes, x.rows);
}

void check(const CombineRows& op) {
  const Checker checker("CombineRows");
  checker.floats("out", op.out);
  checker.matrix("x", op.x, op.out.dtype, op.x.rows, op.out.cols);
  check_routes(checker, op.routes, op.out.rows);
}

}  // namespace weft
