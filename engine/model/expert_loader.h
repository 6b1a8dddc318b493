// Loads a rank's share of one layer's experts.
#pragma once

#include <string>

#include "weft/engine/model/experts_stage.h"
#include "weft/engine/model/linear_loader.h"

namespace weft {

// `scope` comes before the names of the layer's modules.
ExpertsStage::Parts load_experts(const ModelSpec& spec, const std::string& scope, Rank rank,
                                 DType dtype, LinearLoader& linears);

}  // namespace weft
