#include "weft/engine/stage/mlp_stage.h"

namespace weft {

Tail MlpStage::run(const Chunk& chunk, const Context& ctx) const {
  const int width = parts_.down.inputs();
  const Matrix both = parts_.up.apply(chunk.inputs.front(), parts_.dtype, ctx);
  const Matrix up = parts_.gated ? both.slice_cols({width, 2 * width}) : Matrix{};
  return parts_.down.deferred(
      parts_.down.activated_input(parts_.activation, both.slice_cols({0, width}), up, ctx));
}

std::size_t MlpStage::scratch_bytes(int rows) const {
  return parts_.up.scratch_bytes(parts_.dtype, rows) +
         Arena::bytes_for(parts_.down.input_format(), rows, parts_.down.inputs());
}

}  // namespace weft
