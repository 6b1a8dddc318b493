// Which layers of a checkpoint are quantized, and how to read them.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "weft/engine/weights/stored_layer.h"

namespace weft {

class Config;

// Where older tools put what is now config.json's quantization_config.
inline constexpr std::string_view kQuantizationFiles[] = {
    "hf_quant_config.json", "quantize_config.json", "quant_config.json"};

struct LayerFormat {
  Scheme scheme;
  // Fills in a layer that has only its scheme.
  std::function<void(StoredModule& module, StoredLayer& layer)> read;
};

// Empty for a layer that is stored as floats.
using FormatRule = std::function<std::optional<LayerFormat>(const ModuleSpec& module)>;

struct CheckpointFormat {
  std::string method{};  // vLLM's name for it. Empty if the checkpoint is not quantized.
  FormatRule rule = [](const ModuleSpec&) { return std::nullopt; };
};

// `config` is the folder's config.json. A scheme that Weft cannot run is refused by its key.
CheckpointFormat read_checkpoint_format(const std::filesystem::path& folder, const Config& config);

// vLLM's names for the formats, as values of --quantization.
std::vector<std::string> quantization_methods();
// Whether vLLM takes `name` for a checkpoint of this method.
bool is_name_of_method(std::string_view name, std::string_view method);

// Empty for a layer of floats. Refuses tensors that disagree with the format, in any layer.
std::optional<StoredLayer> read_layer(const CheckpointFormat& format, const TensorSource& source,
                                      const ModuleSpec& module, bool has_bias);

}  // namespace weft
