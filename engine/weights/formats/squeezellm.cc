// SqueezeLLM without its sparse outliers: a table of 16 weights for each output.
#include "weft/engine/weights/formats/formats.h"
#include "weft/kernels/core/packed_weights.h"

namespace weft::formats {
namespace {

void read_tensors(StoredModule& module, StoredLayer& layer) {
  const std::string table = "lookup_table";
  read_codes(module, "qweight", CodeLayout::kAlongColumns, layer);
  layer.scales = {module.full_name(table),
                  module.floats(table, {module.spec().outputs, kTableEntries}), kTableEntries, 1};
}

}  // namespace

FormatRule squeezellm(const Config& config) {
  const Scheme scheme{.numbers = Scheme::Numbers::kTable,
                      .bits = read_bits(config, key_among(config, {"wbits", "bits"}), {4}),
                      .packed = true};
  return [scheme](const ModuleSpec& module) {
    return module.is_head ? std::nullopt : std::optional(LayerFormat{scheme, read_tensors});
  };
}

}  // namespace weft::formats
