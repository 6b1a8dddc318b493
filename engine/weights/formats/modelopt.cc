// FP8 from NVIDIA's Model Optimizer.
#include <fnmatch.h>

#include <algorithm>

#include "weft/engine/weights/formats/formats.h"

namespace weft::formats {

FormatRule modelopt(const Config& outer) {
  const Config config = outer.section("quantization").value_or(outer);
  read_choice(config, "kv_cache_quant_algo", {"fp8"}, "fp8");
  check_kv_cache_scheme(config);
  const std::string algorithm =
      read_choice(config, "quant_algo", {"fp8", "fp8_per_channel_per_token"}, "none");
  // Then only the cache is quantized.
  if (algorithm == "none") return {};

  const bool per_tensor = algorithm == "fp8";
  const Scheme scheme{.numbers = Scheme::Numbers::kFp8,
                      .block = per_tensor ? 0 : 1,
                      .inputs = Scheme::Inputs{.dtype = DType::kF8, .dynamic = !per_tensor}};
  const std::vector<std::string> globs =
      read_names(config, key_among(config, {"exclude_modules", "ignore"}));
  return [scheme, globs](const ModuleSpec& module) -> std::optional<LayerFormat> {
    const auto excludes = [&](const std::string& glob) {
      return fnmatch(glob.c_str(), module.name.c_str(), 0) == 0;
    };
    if (std::ranges::any_of(globs, excludes)) return std::nullopt;
    return LayerFormat{scheme, read_fp8_layer};
  };
}

}  // namespace weft::formats
