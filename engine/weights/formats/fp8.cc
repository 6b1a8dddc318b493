// `fp8`, as AutoFP8, transformers and the makers of DeepSeek and Qwen write it.
#include <algorithm>
#include <cctype>

#include "weft/engine/weights/formats/formats.h"
#include "weft/engine/weights/name_pattern.h"

namespace weft::formats {

void read_fp8_layer(StoredModule& module, StoredLayer& layer) {
  read_codes(module, "weight", CodeLayout::kBytes, layer);
  // In spite of its name it multiplies. transformers gives it to a whole tensor too.
  const std::string inverse = "weight_scale_inv";
  const bool by_block = layer.scheme.group > 0;
  const bool inverse_name = by_block || (module.has(inverse) && !module.has("weight_scale"));
  layer.scales = scales_by_output(module, inverse_name ? inverse : "weight_scale", layer.scheme);
  read_input_scale(module, layer);
}

FormatRule fp8(const Config& config) {
  read_choice(config, "fmt", {"e4m3"}, "e4m3");
  const bool dynamic =
      read_choice(config, "activation_scheme", {"dynamic", "static"}, "dynamic") == "dynamic";
  Scheme scheme{.numbers = Scheme::Numbers::kFp8,
                .block = 0,
                .inputs = Scheme::Inputs{.dtype = DType::kF8, .dynamic = dynamic}};
  if (config.find<std::vector<std::int64_t>>("weight_block_size")) {
    read_block(config, "weight_block_size", scheme);
  }

  // vLLM's list holds names. transformers' holds ends of names, or patterns for their starts.
  const std::string loose = "modules_to_not_convert";
  const std::vector<std::string> names = read_names(config, "ignored_layers");
  const std::vector<std::string> ends = read_names(config, loose);
  std::vector<NamePattern> starts;
  starts.reserve(ends.size());
  for (const std::string& start : ends) {
    // "mlp.gate" names a router, and "layers.1" is not layers.10.
    const bool ends_in_word =
        !start.empty() && std::isalnum(static_cast<unsigned char>(start.back()));
    starts.emplace_back(ends_in_word ? start + "\\b" : start, config, loose);
  }
  return [scheme, names, ends, starts](const ModuleSpec& module) -> std::optional<LayerFormat> {
    const std::string& name = module.name;
    if (module.is_head || std::ranges::count(names, name) > 0 ||
        std::ranges::any_of(ends, [&](const std::string& end) { return name.ends_with(end); }) ||
        std::ranges::any_of(starts,
                            [&](const NamePattern& start) { return start.matches(name); })) {
      return std::nullopt;
    }
    return LayerFormat{scheme, read_fp8_layer};
  };
}

}  // namespace weft::formats
