#include "weft/engine/model/stages.h"

namespace weft {

Tail EmbeddingStage::run(const Chunk& chunk, const Context& /*ctx*/) const {
  return [this, batch = chunk.batch](Range rows, const Matrix& partial, const Context& ctx) {
    ctx.stream.launch(Embed{.tokens = batch.tokens + rows.begin,
                            .last_tokens = batch.last_tokens,
                            .positions = batch.positions + rows.begin,
                            .token_table = tokens_,
                            .position_table = positions_,
                            .out = partial});
  };
}

Tail AttentionStage::run(const Chunk& chunk, const Context& ctx) const {
  const Batch& batch = chunk.batch;
  const KvCache& cache = batch.caches[parts_.layer];
  const Matrix qkv = parts_.qkv.apply(chunk.inputs.front(), parts_.dtype, ctx);
  ctx.stream.launch(RotateAndCache{.qkv = qkv,
                                   .heads = parts_.heads,
                                   .query_norm = parts_.query_norm,
                                   .key_norm = parts_.key_norm,
                                   .rotary = parts_.rotary,
                                   .positions = batch.positions,
                                   .cache_slots = batch.cache_slots,
                                   .cache = cache});
  const Matrix mixed = ctx.arena.matrix(parts_.dtype, batch.rows, parts_.out.inputs());
  ctx.stream.launch(Attention{.queries = qkv.slice_cols({0, mixed.cols}),
                              .heads = parts_.heads,
                              .cache = cache,
                              .batch = batch.segments,
                              .scale = parts_.spec.attention_scale,
                              .window = parts_.spec.window,
                              .soft_cap = parts_.score_cap,
                              .alibi = parts_.alibi,
                              .out = mixed,
                              .sm_budget = ctx.gemm.sm_budget});
  if (parts_.out.input_format().dtype == mixed.dtype) return parts_.out.deferred({mixed});
  // A token's scale spans all its heads, which no one block of the attention kernel sees.
  return parts_.out.deferred(parts_.out.activated_input(Activation::kIdentity, mixed, {}, ctx));
}

std::size_t AttentionStage::scratch_bytes(int rows) const {
  return parts_.qkv.scratch_bytes(parts_.dtype, rows) +
         Arena::bytes_for(parts_.dtype, rows, parts_.out.inputs()) +
         Arena::bytes_for(parts_.out.input_format(), rows, parts_.out.inputs());
}

Tail ParallelStage::run(const Chunk& chunk, const Context& ctx) const {
  const Tail first = first_->run({chunk.batch, chunk.inputs.first(1)}, ctx);
  const Tail second = second_->run({chunk.batch, chunk.inputs.last(1)}, ctx);
  const Matrix firsts = ctx.arena.matrix(dtype_, chunk.batch.rows, width_);
  const Matrix seconds = ctx.arena.matrix(dtype_, chunk.batch.rows, width_);
  return [=](Range rows, const Matrix& partial, const Context& ctx) {
    first(rows, firsts.slice_rows(rows), ctx);
    second(rows, seconds.slice_rows(rows), ctx);
    ctx.stream.launch(AddNorm{.branch = seconds.slice_rows(rows),
                              .residual_in = firsts.slice_rows(rows),
                              .residual = firsts.slice_rows(rows),
                              .outputs = {{{Norm{}, Rows{partial}}}},
                              .output_count = 1});
  };
}

std::size_t ParallelStage::scratch_bytes(int rows) const {
  return first_->scratch_bytes(rows) + second_->scratch_bytes(rows) +
         2 * Arena::bytes_for(dtype_, rows, width_);
}

bool ParallelStage::reads_earlier_rows() const {
  return first_->reads_earlier_rows() || second_->reads_earlier_rows();
}

bool ParallelStage::has_long_body() const {
  return first_->has_long_body() || second_->has_long_body();
}

}  // namespace weft
