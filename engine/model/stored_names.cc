#include "weft/engine/model/stored_names.h"

namespace weft {

std::string stored_prefix(const ModuleNames& names, const TensorSource& source) {
  const std::string tensor = names.final_norm + ".weight";
  return source.has(tensor) && !source.has(names.prefix + tensor) ? "" : names.prefix;
}

bool stores_fused(const TensorSource& source, const std::string& scope, const std::string& first,
                  const std::string& fused) {
  const auto is_stored = [&](const std::string& name) {
    return !name.empty() && !source.tensors_of(scope + name).empty();
  };
  return first.empty() || (!is_stored(first) && is_stored(fused));
}

}  // namespace weft
