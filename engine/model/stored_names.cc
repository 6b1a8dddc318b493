#include "weft/engine/model/stored_names.h"

namespace weft {
namespace {

bool is_stored(const TensorSource& source, const std::string& scope, const std::string& name) {
  return !name.empty() && !source.tensors_of(scope + name).empty();
}

}  // namespace

std::string stored_prefix(const ModuleNames& names, const TensorSource& source) {
  std::vector<std::string> prefixes{names.prefix, ""};
  prefixes.insert(prefixes.end(), names.other_prefixes.begin(), names.other_prefixes.end());
  for (const std::string& prefix : prefixes) {
    if (source.has(prefix + names.final_norm + ".weight")) return prefix;
  }
  return names.prefix;
}

std::string stored_head(const ModuleNames& names, const TensorSource& source) {
  return is_stored(source, "", names.other_head) && !is_stored(source, "", names.head)
             ? names.other_head
             : names.head;
}

bool stores_fused(const TensorSource& source, const std::string& scope, const std::string& first,
                  const std::string& fused) {
  return first.empty() || (!is_stored(source, scope, first) && is_stored(source, scope, fused));
}

}  // namespace weft
