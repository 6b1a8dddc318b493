// GPTQ's weights in the layout of the Marlin kernel.
#include <algorithm>
#include <array>

#include "weft/engine/weights/formats/formats.h"

namespace weft::formats {
namespace {

constexpr int kTileOutputs = 64;
constexpr int kTileInputs = 16;

// The output that a scale of a tile belongs to. The order is another if there is only one group.
int output_of_slot(int slot, bool grouped) {
  if (grouped) return slot / 8 + slot % 8 * 8;
  return slot / 32 * 32 + slot % 32 / 8 * 2 + slot % 8 / 2 * 8 + slot % 2;
}

void read_tensors(StoredModule& module, StoredLayer& layer) {
  const ModuleSpec& spec = module.spec();
  if (spec.outputs % kTileOutputs != 0 || spec.inputs % kTileInputs != 0) {
    module.refuse("B",
                  "cannot hold this layer, which is not whole tiles of 64 outputs and 16 inputs");
  }
  read_codes(module, "B", CodeLayout::kMarlin, layer);
  layer.scales = scales_by_group(module, "s", layer.scheme);
  const bool grouped = layer.scheme.groups(spec.inputs) > 1;
  std::vector<float>& scales = layer.scales.values;
  for (auto tile = scales.begin(); tile != scales.end(); tile += kTileOutputs) {
    std::array<float, kTileOutputs> slots;
    std::copy_n(tile, kTileOutputs, slots.begin());
    for (int slot = 0; slot < kTileOutputs; ++slot)
      tile[output_of_slot(slot, grouped)] = slots[slot];
  }
  module.allow("workspace");
}

}  // namespace

FormatRule marlin(const Config& config) {
  if (!config.get<bool>("sym", true)) {
    unsupported(config, "sym", "is false", "Marlin's layout without zero points");
  }
  const Scheme scheme{.bits = read_bits(config, "bits", {4}, 4),
                      .packed = true,
                      .group = read_group(config, "group_size")};
  if (scheme.group > 0 && config.get<bool>("desc_act", false) &&
      !config.get<bool>("static_groups", false)) {
    unsupported(config, "desc_act", "is true", "Marlin's layout without act-order");
  }
  return [scheme, head = config.get<bool>("lm_head", false)](const ModuleSpec& module) {
    return module.is_head && !head ? std::nullopt
                                   : std::optional(LayerFormat{scheme, read_tensors});
  };
}

}  // namespace weft::formats
