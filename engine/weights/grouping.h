// How a shard's inputs are laid out in packed weights so that each keeps its stored scale.
#pragma once

#include <cstdint>
#include <vector>

#include "weft/engine/weights/sharding.h"
#include "weft/engine/weights/stored_layer.h"

namespace weft {

struct Grouping {
  int group = 0;                      // As in PackedWeights.
  std::vector<std::int32_t> order{};  // Likewise; empty for none.
  std::vector<int> sources{0};        // The stored group of each group in memory.

  // Whether two layers can be one matrix.
  bool same_layout(const Grouping& other) const {
    return group == other.group && order == other.order;
  }
};

// Needs no order if some group size has no run of inputs span two stored groups. Else it takes the
// size that costs the least memory with its padding.
Grouping group_inputs(const StoredLayer& layer, const Share& inputs);

}  // namespace weft
