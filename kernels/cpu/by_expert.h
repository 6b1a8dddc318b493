// On the CPU a grouped product is a plain one for each expert in use.
#pragma once

#include "weft/kernels/core/expert_blocks.h"
#include "weft/kernels/core/matrix.h"

namespace weft::cpu {

// Calls multiply(rows, weight_rows). Blocks of one expert that adjoin without padding make one
// call.
template <typename Multiply>
void for_each_expert(const ExpertBlocks& blocks, int outputs, const Multiply& multiply) {
  for (int i = 0; i < blocks.count && blocks.blocks[i].rows > 0;) {
    const int expert = blocks.blocks[i].expert;
    Range rows{i * blocks.block_rows, i * blocks.block_rows};
    while (i < blocks.count && blocks.blocks[i].expert == expert &&
           rows.end == i * blocks.block_rows) {
      rows.end += blocks.blocks[i++].rows;
    }
    multiply(rows, Range{expert * outputs, (expert + 1) * outputs});
  }
}

}  // namespace weft::cpu
