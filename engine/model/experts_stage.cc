#include "weft/engine/model/experts_stage.h"

namespace weft {
namespace {

constexpr int kBlockWords = sizeof(ExpertBlock) / sizeof(std::int32_t);

}  // namespace

std::vector<RowFormat> ExpertsStage::input_formats() const {
  if (parts_.up.input_format() == parts_.router.input_format()) return {parts_.up.input_format()};
  return {parts_.router.input_format(), parts_.up.input_format()};
}

// The second product is no part of the tail: every range of rows would read all experts again.
Tail ExpertsStage::run(const Chunk& chunk, const Context& ctx) const {
  const RouteTokens routing = route(chunk.inputs.front(), ctx);
  const ExpertBlocks& blocks = routing.blocks;
  const Rows sorted = ctx.arena.rows(parts_.up.input_format(), blocks.rows(), parts_.up.inputs());
  ctx.stream.launch(DispatchRows{chunk.inputs.back(), routing.routes, sorted});
  const Rows hidden =
      parts_.up.apply_gated(sorted, parts_.dtype, parts_.activation, parts_.down, ctx, blocks);
  const Matrix results = parts_.down.apply(hidden, parts_.dtype, ctx, blocks);
  return [results, routes = routing.routes](Range rows, const Matrix& partial, const Context& ctx) {
    ctx.stream.launch(CombineRows{results, routes.from_token(rows.begin), partial});
  };
}

std::size_t ExpertsStage::scratch_bytes(int rows) const {
  const int sorted = blocks_shape(rows).rows();
  // Fewer rows may come in smaller blocks, and so in more.
  const int most_blocks = sorted / kLeastExpertBlockRows;
  return parts_.router.scratch_bytes(DType::kF32, rows) +
         2 * Arena::bytes_for(DType::kI32, rows, parts_.spec.per_token) +
         Arena::bytes_for(DType::kI32, most_blocks, kBlockWords) +
         Arena::bytes_for(parts_.up.input_format(), sorted, parts_.up.inputs()) +
         parts_.up.scratch_bytes(parts_.dtype, sorted) +
         Arena::bytes_for(parts_.down.input_format(), sorted, parts_.down.inputs()) +
         parts_.down.scratch_bytes(parts_.dtype, sorted);
}

ExpertBlocks ExpertsStage::blocks_shape(int rows) const {
  return blocks_for(rows, parts_.spec.per_token, parts_.spec.count, parts_.own.size());
}

RouteTokens ExpertsStage::route(const Rows& x, const Context& ctx) const {
  const int rows = x.values.rows;
  const int per_token = parts_.spec.per_token;
  const auto words = [&](int count, int each) {
    return ctx.arena.matrix(DType::kI32, count, each).data;
  };
  RouteTokens op{.logits = parts_.router.apply(x, DType::kF32, ctx),
                 .renormalize = parts_.spec.renormalize,
                 .own = parts_.own,
                 .routes = {static_cast<std::int32_t*>(words(rows, per_token)),
                            static_cast<float*>(words(rows, per_token)), per_token},
                 .blocks = blocks_shape(rows)};
  op.blocks.blocks = static_cast<ExpertBlock*>(words(op.blocks.count, kBlockWords));
  ctx.stream.launch(op);
  return op;
}

}  // namespace weft
