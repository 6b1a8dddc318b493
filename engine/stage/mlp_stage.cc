#include "weft/engine/stage/mlp_stage.h"

namespace weft {

Tail MlpStage::run(const Chunk& chunk, const Context& ctx) const {
  const Linear& down = parts_.down;
  const Rows& x = chunk.inputs.front();
  return down.deferred(parts_.gated
                           ? parts_.up.apply_gated(x, parts_.dtype, parts_.activation, down, ctx)
                           : down.activated_input(parts_.activation,
                                                  parts_.up.apply(x, parts_.dtype, ctx), {}, ctx));
}

std::size_t MlpStage::scratch_bytes(int rows) const {
  return parts_.up.scratch_bytes(parts_.dtype, rows) +
         Arena::bytes_for(parts_.down.input_format(), rows, parts_.down.inputs());
}

}  // namespace weft
