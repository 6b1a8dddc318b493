// Loads a rank's share of one layer's MLP, or of its experts.
#pragma once

#include "weft/engine/model/loading.h"

namespace weft {

// `scope` comes before the names of the layer's modules.
Branch load_mlp(const Loading& loading, const std::string& scope);
Branch load_experts(const Loading& loading, const std::string& scope);

}  // namespace weft
