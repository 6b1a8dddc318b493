#include "weft/engine/stage/mlp_stage.h"

namespace weft {

Tail MlpStage::run(const Chunk& chunk, const Context& ctx) const {
  const auto& [dtype, up, down, activation, gated] = parts_;
  const Rows& x = chunk.inputs.front();
  return down.deferred(gated ? up.apply_gated(x, dtype, activation, down, ctx)
                             : down.activated_input(activation, up.apply(x, dtype, ctx), {}, ctx));
}

std::size_t MlpStage::scratch_bytes(int rows) const {
  return parts_.up.scratch_bytes(parts_.dtype, rows) +
         Arena::bytes_for(parts_.down.input_format(), rows, parts_.down.inputs());
}

}  // namespace weft
