// Where checkpoints of one family differ in what they call their modules.
#pragma once

#include <string>

#include "weft/engine/model/spec.h"
#include "weft/engine/weights/tensor_source.h"

namespace weft {

// Of those that the family allows.
std::string stored_prefix(const ModuleNames& names, const TensorSource& source);
std::string stored_head(const ModuleNames& names, const TensorSource& source);

// Whether the projections of one input, of which `first` is the first, lie in the one module
// `fused`. Both names follow `scope`, and either may be empty.
bool stores_fused(const TensorSource& source, const std::string& scope, const std::string& first,
                  const std::string& fused);

}  // namespace weft
