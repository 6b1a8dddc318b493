// compressed-tensors, which llmcompressor and `weft quantize` write.
#include <algorithm>
#include <map>

#include "weft/engine/weights/formats/formats.h"
#include "weft/engine/weights/name_pattern.h"

namespace weft::formats {
namespace {

// A list of modules by name, by "re:" and a pattern, or by class.
class Targets {
 public:
  void add(const Config& config, const std::string& key, int value) {
    for (const std::string& target : read_names(config, key)) {
      values_[target] = value;
      if (target.starts_with("re:")) patterns_.try_emplace(target, target.substr(3), config, key);
    }
  }

  // As in the library, a name beats the patterns, those go alphabetically, and a class is last.
  std::optional<int> find(const ModuleSpec& module) const {
    if (values_.contains(module.name)) return values_.at(module.name);
    for (const auto& [target, pattern] : patterns_) {
      if (pattern.matches(module.name)) return values_.at(target);
    }
    const auto by_class = values_.find(module.transposed ? "Conv1D" : "Linear");
    return by_class != values_.end() ? std::optional(by_class->second) : std::nullopt;
  }

 private:
  std::map<std::string, int> values_;
  std::map<std::string, NamePattern> patterns_;
};

bool is_float_type(const Config& args) {
  return read_choice(args, "type", {"int", "float"}, "int") == "float";
}

Scheme::Inputs read_inputs(const Config& args) {
  read_bits(args, "num_bits", {8}, 8);
  const bool dynamic = args.get<bool>("dynamic", false);
  const std::string strategy =
      dynamic ? read_choice(args, "strategy", {"token", "tensor", "group"}, "tensor")
              : read_choice(args, "strategy", {"tensor"}, "tensor");
  const Scheme::Inputs inputs{.dtype = is_float_type(args) ? DType::kF8 : DType::kI8,
                              .dynamic = dynamic,
                              .symmetric = args.get<bool>("symmetric", true),
                              .grouped = strategy == "group"};
  if (!inputs.symmetric && inputs.dtype == DType::kF8) {
    unsupported(args, "symmetric", "is false", "FP8 without zero points");
  }
  return inputs;
}

Scheme read_weights(const Config& args, bool packed) {
  const bool fp8 = is_float_type(args);
  Scheme scheme{.numbers = fp8 ? Scheme::Numbers::kFp8 : Scheme::Numbers::kIntegers,
                .bits = fp8 ? read_bits(args, "num_bits", {8}, 8)
                            : read_bits(args, "num_bits", {2, 3, 4, 8}, 8),
                .packed = packed,
                .symmetric = args.get<bool>("symmetric", true)};
  if (fp8 && packed) unsupported(args, "type", "is float", "integers in pack-quantized");
  if (fp8 && !scheme.symmetric)
    unsupported(args, "symmetric", "is false", "FP8 without zero points");

  const int group_size = args.get<int>("group_size", 0);
  const std::string strategy =
      read_choice(args, "strategy", {"tensor", "channel", "group", "block"},
                  group_size == 0  ? "tensor"
                  : group_size > 0 ? "group"
                                   : "channel");
  if (strategy == "tensor") scheme.block = 0;
  if (strategy == "group") scheme.group = read_group(args, "group_size");
  if (strategy == "block") read_block(args, "block_structure", scheme);

  if (args.holds<bool>("actorder")) {
    scheme.act_order = args.get<bool>("actorder");
  } else {
    const std::string order =
        read_choice(args, "actorder", {"weight", "static", "group", "dynamic"}, "weight");
    scheme.act_order = order == "group" || order == "dynamic";
  }
  scheme.act_order = scheme.act_order && strategy == "group";
  return scheme;
}

void read_zeros(StoredModule& module, StoredLayer& layer) {
  const std::string name = "weight_zero_point";
  const Scheme& scheme = layer.scheme;
  if (scheme.symmetric) return module.allow_zeros(name, "the config says symmetric");
  const int blocks = scheme.blocks(module.spec().outputs);
  const int groups = scheme.groups(module.spec().inputs);
  // Those of a tensor or of blocks are never packed, and older versions packed none.
  if (!scheme.packed || !module.has(name) || module.has_shape(name, {blocks, groups})) {
    const int half = 1 << (scheme.bits - 1);
    const std::vector<std::int32_t> zeros =
        module.integers(name, {blocks, groups}, -half, half - 1);
    return fill_zeros(module.spec(), layer, [&](int block, int group) {
      return zeros[static_cast<std::size_t>(block) * groups + group] +
             (1 << (layer.codes.bits - 1));
    });
  }
  const int rows = words_for(blocks, scheme.bits);
  std::vector<std::uint32_t> words = read_words(module, name, rows, groups);
  const StoredCodes zeros{Matrix::dense(words.data(), DType::kI32, rows, groups),
                          CodeLayout::kAlongColumns, scheme.bits};
  fill_zeros(module.spec(), layer, [&](int block, int group) { return zeros.at(group, block); });
}

void read_tensors(StoredModule& module, StoredLayer& layer) {
  const Scheme& scheme = layer.scheme;
  const ModuleSpec& spec = module.spec();
  // The library would take the inputs of such a layer for its outputs.
  if (spec.transposed && (scheme.packed || scheme.block != 0)) {
    module.refuse("weight_scale", "is a Conv1D's, which can have only one scale and no packing");
  }
  scheme.packed ? read_codes(module, "weight_packed", CodeLayout::kAlongRows, layer)
                : read_codes(module, "weight", CodeLayout::kBytes, layer);
  if (module.has("weight_shape") && module.integers("weight_shape", {2}, 0, Config::kLargestSize) !=
                                        std::vector{spec.outputs, spec.inputs}) {
    module.refuse("weight_shape", "is not the shape that config.json implies");
  }
  layer.scales = scales_by_output(module, "weight_scale", scheme);
  read_zeros(module, layer);
  if (scheme.act_order) read_group_of_input(module, "weight_g_idx", layer);

  read_input_scale(module, layer);
  if (scheme.inputs && !scheme.inputs->dynamic && !scheme.inputs->symmetric) {
    layer.input_zero =
        static_cast<std::int8_t>(module.integers("input_zero_point", {1}, -128, 127).front());
  }
  module.allow_zeros("input_zero_point", "the config has no static zero point for the inputs");
}

// Empty for a group that quantizes no weights, as one for attention or its cache.
std::optional<LayerFormat> read_group_format(const Config& config, const Config& group) {
  const std::optional<Config> weights = group.section("weights");
  if (!weights) return std::nullopt;
  const std::string format =
      read_choice(group.find<std::string>("format") ? group : config, "format",
                  {"int-quantized", "float-quantized", "naive-quantized", "pack-quantized"});
  Scheme scheme = read_weights(*weights, format == "pack-quantized");
  if (const auto inputs = group.section("input_activations")) scheme.inputs = read_inputs(*inputs);
  return LayerFormat{scheme, read_tensors};
}

void refuse_other_compression(const Config& config) {
  const std::optional<Config> sparsity = config.section("sparsity_config");
  if (sparsity) read_choice(*sparsity, "format", {"dense"}, "dense");
  const std::optional<Config> transforms = config.section("transform_config");
  if (transforms && !transforms->keys().empty()) {
    unsupported(config, "transform_config", "is set", "weights without transforms");
  }
}

}  // namespace

FormatRule compressed_tensors(const Config& outer) {
  refuse_other_compression(outer);
  const Config config = outer.section("quantization_config").value_or(outer);
  check_kv_cache_scheme(config);
  Targets ignored;
  ignored.add(config, "ignore", 0);
  Targets targets;
  std::vector<std::optional<LayerFormat>> formats;
  if (const std::optional<Config> groups = config.section("config_groups")) {
    for (const std::string& name : groups->keys_as_written()) {
      const std::optional<Config> group = groups->section(name);
      if (!group) groups->refuse(name, "is null");
      targets.add(*group, "targets", static_cast<int>(formats.size()));
      formats.push_back(read_group_format(config, *group));
    }
  }
  if (std::ranges::none_of(formats, [](const auto& each) { return each.has_value(); })) return {};
  return [ignored, targets, formats](const ModuleSpec& module) {
    const std::optional<int> group = ignored.find(module) ? std::nullopt : targets.find(module);
    return group ? formats[*group] : std::nullopt;
  };
}

}  // namespace weft::formats
