#include "weft/engine/model/expert_loader.h"

#include <fmt/core.h>

#include <vector>

namespace weft {

ExpertsStage::Parts load_experts(const ModelSpec& spec, const std::string& scope, Rank rank,
                                 DType dtype, LinearLoader& linears) {
  using Role = Projection::Role;
  const ExpertSpec& experts = spec.experts;
  const ExpertNames& names = spec.names.experts;
  const ExpertShare share = share_experts(experts.count, experts.width, rank);
  const auto module = [&](int expert, const std::string& name) {
    return fmt::format("{}{}.{}.{}", scope, names.list, expert, name);
  };
  const auto up = [&](int expert, const std::string& name) {
    return Projection{.module = {module(expert, name), experts.width, spec.width},
                      .outputs = share.columns,
                      .role = Role::kExpert};
  };
  const auto down = [&](int expert) {
    return Projection{.module = {module(expert, names.down), spec.width, experts.width},
                      .inputs = share.columns,
                      .role = Role::kExpert};
  };

  std::vector<Projection> ups;
  std::vector<Projection> downs;
  for (int expert = share.experts.begin; expert < share.experts.end; ++expert) {
    ups.insert(ups.end(), {up(expert, names.gate), up(expert, names.up)});
    downs.push_back(down(expert));
  }
  return {.dtype = dtype,
          .activation = spec.activation,
          .spec = experts,
          .own = share.experts,
          .router = linears.row_parallel(
              {.module = {scope + names.router, experts.count, spec.width}, .role = Role::kRouter}),
          .up = linears.stacked(ups, up(0, names.gate)).per_expert(share.experts.size()),
          .down = linears.stacked(downs, down(0)).per_expert(share.experts.size())};
}

}  // namespace weft
