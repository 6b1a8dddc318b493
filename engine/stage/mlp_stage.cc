#include "weft/engine/stage/mlp_stage.h"

namespace weft {

Tail MlpStage::run(const Chunk& chunk, const Context& ctx) const {
  const Linear& down = parts_.down;
  const Rows& x = chunk.inputs.front();
  if (parts_.gated) {
    return down.deferred(parts_.up.apply_gated(x, parts_.dtype, parts_.activation, down, ctx));
  }
  const Matrix up = parts_.up.apply(x, parts_.dtype, ctx);
  const Matrix factors{parts_.factors.data, up.dtype, up.rows, up.cols, /*stride=*/0};
  return down.deferred(
      down.activated_input(parts_.activation, up, factors.present() ? factors : Matrix{}, ctx));
}

std::size_t MlpStage::scratch_bytes(int rows) const {
  return parts_.up.scratch_bytes(parts_.dtype, rows) +
         Arena::bytes_for(parts_.down.input_format(), rows, parts_.down.inputs());
}

}  // namespace weft
