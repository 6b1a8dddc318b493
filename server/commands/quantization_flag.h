// What --quantization means for a checkpoint.
#pragma once

#include <string>
#include <vector>

#include "weft/engine/executor/options.h"
#include "weft/engine/model/summary.h"

namespace weft {

// The flag's values.
std::vector<std::string> quantization_names();

// A quantized checkpoint takes only a name of its own method, and is then loaded as it is.
Quantization quantization_at_load(const std::string& name, const ModelSummary& model);

// As the status names it.
std::string running_quantization(Quantization at_load, const ModelSummary& model);

}  // namespace weft
