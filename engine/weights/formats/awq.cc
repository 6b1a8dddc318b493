// AWQ in AutoAWQ's GEMM layout.
#include <algorithm>

#include "weft/engine/weights/formats/formats.h"

namespace weft::formats {
namespace {

void read_tensors(StoredModule& module, StoredLayer& layer) {
  read_codes(module, "qweight", CodeLayout::kAwq, layer);
  layer.scales = scales_by_group(module, "scales", layer.scheme);
  if (layer.scheme.symmetric && !module.has("qzeros")) return;
  const int groups = layer.scheme.groups(module.spec().inputs);
  const int cols = layer.codes.data.cols;
  std::vector<std::uint32_t> words = read_words(module, "qzeros", groups, cols);
  const StoredCodes zeros{Matrix::dense(words.data(), DType::kI32, groups, cols), CodeLayout::kAwq};
  fill_zeros(module.spec(), layer, [&](int output, int group) { return zeros.at(output, group); });
}

}  // namespace

FormatRule awq(const Config& config) {
  for (const char* key : {"version", "format", "checkpoint_format"}) {
    read_choice(config, key, {"gemm"}, "gemm");
  }
  if (config.find<std::string>("backend") == "llm-awq") {
    unsupported(config, "backend", "is \"llm-awq\"", "AutoAWQ's layout");
  }
  const Scheme scheme{
      .bits = read_bits(config, key_among(config, {"bits", "w_bit"}), {4}),
      .packed = true,
      .group = read_group(config, key_among(config, {"group_size", "q_group_size"})),
      .symmetric = !config.get<bool>("zero_point", true)};
  const std::vector<std::string> skipped = read_names(config, "modules_to_not_convert");
  return [scheme, skipped](const ModuleSpec& module) -> std::optional<LayerFormat> {
    const auto is_in_name = [&](const std::string& part) {
      return module.name.find(part) != std::string::npos;
    };
    if (module.is_head || std::ranges::any_of(skipped, is_in_name)) return std::nullopt;
    return LayerFormat{scheme, read_tensors};
  };
}

}  // namespace weft::formats
