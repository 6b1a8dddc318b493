#include <algorithm>
#include <vector>

#include "weft/kernels/cpu/ops.h"
#include "weft/kernels/cpu/panel_decoder.h"
#include "weft/kernels/cpu/panel_order.h"
#include "weft/kernels/cpu/row_io.h"

namespace weft::cpu {

void run(const Dequantize& op, ThreadPool& pool) {
  if (op.out.bytes() == 0) return;
  const PackedWeights& w = op.w;
  const int depth = w.padded_depth();
  pool.for_each(w.panels(), [&](int panel) {
    std::vector<float> decoded(kPanelRows * depth);
    for (int first = 0; first < depth; first += kDecodedDepth) {
      decode_panel(w, panel, {first, std::min(first + kDecodedDepth, depth)}, &decoded[first],
                   depth);
    }
    std::vector<float> values(w.inputs);
    for (int row = 0; row < std::min(kPanelRows, w.outputs - panel * kPanelRows); ++row) {
      for_each_position(w, [&](int position, int input) {
        if (input >= 0) values[input] = decoded[row * depth + position];
      });
      store_row(values.data(), op.out, panel * kPanelRows + row);
    }
  });
}

}  // namespace weft::cpu
