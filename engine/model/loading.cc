#include "weft/engine/model/loading.h"

#include <fmt/core.h>

#include <stdexcept>
#include <utility>

#include "weft/engine/model/stored_names.h"

namespace weft {

Norm Loading::norm(const std::string& scope, const std::string& name, int width) const {
  if (name.empty()) return {};
  const auto vector = [&](const char* suffix, TensorSpec::Kind kind) {
    const Slice slice{{scope + name + suffix, width, 1, kind}};
    return upload.vector({&slice, 1});
  };
  return {
      .kind = spec.norm,
      .weight = vector(".weight", TensorSpec::Kind::kGain),
      .bias = spec.norm == NormKind::kLayer ? vector(".bias", TensorSpec::Kind::kBias) : Matrix{},
      .epsilon = spec.norm_epsilon,
      .weight_offset = spec.norm_weight_offset};
}

ModuleSpec Loading::layer_module(std::string name, int outputs, int inputs) const {
  return {std::move(name), outputs, inputs, spec.transposed_weights};
}

std::vector<Projection> Loading::column_shares(const std::string& scope, const std::string& fused,
                                               bool bias, const std::vector<Columns>& parts) const {
  const bool apart = !stores_fused(source, scope, parts.front().name, fused);
  int total = 0;
  for (const Columns& part : parts) total += part.outputs;
  std::vector<Projection> projections;
  for (int offset = 0; const auto& [name, outputs, share] : parts) {
    projections.push_back(
        {layer_module(scope + (apart ? name : fused), apart ? outputs : total, spec.width), bias,
         share.shifted(apart ? 0 : offset)});
    offset += outputs;
  }
  return projections;
}

void Loading::refuse_tensors_of(const std::string& module, std::string_view except,
                                std::string_view meaning) const {
  for (const auto& [name, tensor] : source.tensors_of(module)) {
    if (name == except) continue;
    throw std::runtime_error(
        fmt::format("the tensor {}.{} belongs to {}, which Weft does not run\n"
                    "  try a checkpoint in which only the linear layers are quantized",
                    module, name, meaning));
  }
}

std::string parent_of(const std::string& module) {
  return module.substr(0, module.rfind('.'));
}

float rounded_to(DType dtype, float value) {
  float stored = 0;
  from_floats({&value, 1}, dtype, &stored);
  to_floats(dtype, &stored, {&value, 1});
  return value;
}

}  // namespace weft
