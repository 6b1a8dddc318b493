#include "weft/engine/model/mlp_loader.h"

#include <fmt/core.h>

#include <cmath>
#include <utility>

#include "weft/engine/model/experts_stage.h"
#include "weft/engine/stage/mlp_stage.h"

namespace weft {
namespace {

// AWQ divides an ungated activation by scales, which it has multiplied the next weights by.
Matrix load_activation_factors(const Loading& loading, const std::string& scope, Share columns) {
  const ModelSpec& spec = loading.spec;
  if (spec.names.mlp_activation.empty()) {
    for (const char* function : {".act", ".act_fn"}) {
      loading.refuse_tensors_of(parent_of(scope + spec.names.mlp_down) + function, "",
                                "a scaled activation");
    }
    return {};
  }
  StoredModule module(loading.source, {scope + spec.names.mlp_activation});
  if (!module.has("scales")) return {};
  const std::vector<float> scales = module.floats("scales", {spec.mlp_width});
  std::vector<float> factors(columns.padded);
  for (int i = 0; i < spec.mlp_width; ++i) {
    const float factor = 1 / scales[i];
    if (!std::isnormal(rounded_to(loading.options.dtype, factor))) {
      module.refuse("scales", fmt::format("holds {}, by which {} cannot divide", scales[i],
                                          name_of(loading.options.dtype)));
    }
    if (i >= columns.range.begin && i < columns.range.end)
      factors[i - columns.range.begin] = factor;
  }
  return loading.upload.row(factors, loading.options.dtype);
}

}  // namespace

Branch load_mlp(const Loading& loading, const std::string& scope) {
  const ModelSpec& spec = loading.spec;
  const ModuleNames& names = spec.names;
  const Share columns = share_columns(spec.mlp_width, loading.options.rank);
  std::vector<Columns> up;
  if (spec.gated_mlp) up.push_back({names.mlp_gate, spec.mlp_width, columns});
  up.push_back({names.mlp_up, spec.mlp_width, columns});
  const Projection down{
      .module = loading.layer_module(scope + names.mlp_down, spec.width, spec.mlp_width),
      .has_bias = spec.mlp_bias,
      .inputs = columns};
  const MlpStage::Parts parts{.dtype = loading.options.dtype,
                              .activation = spec.activation,
                              .gated = spec.gated_mlp,
                              .up = loading.linears.column_parallel(loading.column_shares(
                                  scope, names.fused_gate_up, spec.mlp_bias, up)),
                              .down = loading.linears.row_parallel(down),
                              .factors = load_activation_factors(loading, scope, columns)};
  Branch branch{std::make_unique<MlpStage>(parts), {parts.up.input_format()}};
  if (down.has_bias) branch.biased = {down.module.name};
  return branch;
}

Branch load_experts(const Loading& loading, const std::string& scope) {
  const ModelSpec& spec = loading.spec;
  const ExpertSpec& experts = spec.experts;
  const ExpertNames& names = spec.names.experts;
  const ExpertShare share = share_experts(experts.count, experts.width, loading.options.rank);
  const auto module = [&](int expert, const std::string& name) {
    return fmt::format("{}{}.{}.{}", scope, names.list, expert, name);
  };
  const auto up = [&](int expert, const std::string& name) {
    return Projection{.module = {module(expert, name), experts.width, spec.width},
                      .outputs = share.columns,
                      .is_expert = true};
  };
  const auto down = [&](int expert) {
    return Projection{.module = {module(expert, names.down), spec.width, experts.width},
                      .inputs = share.columns,
                      .is_expert = true};
  };
  const Projection router{.module = {.name = scope + names.router,
                                     .outputs = experts.count,
                                     .inputs = spec.width,
                                     .is_router = true}};

  std::vector<Projection> ups;
  std::vector<Projection> downs;
  for (int expert = share.experts.begin; expert < share.experts.end; ++expert) {
    ups.insert(ups.end(), {up(expert, names.gate), up(expert, names.up)});
    downs.push_back(down(expert));
  }
  LinearLoader& linears = loading.linears;
  auto stage = std::make_unique<ExpertsStage>(ExpertsStage::Parts{
      .dtype = loading.options.dtype,
      .activation = spec.activation,
      .spec = experts,
      .own = share.experts,
      .router = linears.row_parallel(router),
      .up = linears.stacked(ups, up(0, names.gate)).per_expert(share.experts.size()),
      .down = linears.stacked(downs, down(0)).per_expert(share.experts.size())});
  std::vector<RowFormat> inputs = stage->input_formats();
  return {std::move(stage), std::move(inputs)};
}

}  // namespace weft
