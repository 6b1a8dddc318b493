#include "weft/engine/weights/quantization.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "weft/engine/weights/formats/formats.h"

namespace weft {
namespace {

struct Method {
  std::string_view name;
  std::array<std::string_view, 2> aliases;
  FormatRule (*read)(const Config&);
};

constexpr Method kMethods[] = {
    {"compressed-tensors", {"compressed_tensors"}, formats::compressed_tensors},
    {"fp8", {}, formats::fp8},
    {"modelopt", {}, formats::modelopt},
    {"marlin", {"gptq", "gptq_marlin"}, formats::marlin},
    {"awq", {"awq_marlin", "marlin"}, formats::awq},
    {"gptq", {"gptq_marlin", "marlin"}, formats::gptq},
    {"squeezellm", {}, formats::squeezellm},
};

bool answers_to(const Method& method, std::string_view name) {
  return method.name == name || (!name.empty() && std::ranges::count(method.aliases, name) > 0);
}

// By its own name, or else the last that has this alias.
const Method* find_method(std::string_view name) {
  const Method* found = nullptr;
  for (const Method& method : kMethods) {
    if (method.name == name) return &method;
    if (answers_to(method, name)) found = &method;
  }
  return found;
}

// A config with only a KV scheme gives no rule. Its weights count as unquantized, so that they can
// be quantized while loading.
CheckpointFormat format_of(std::string_view method, FormatRule rule) {
  if (!rule) return {};
  return {std::string(method), std::move(rule)};
}

// `usual` is the method of a config that names none.
CheckpointFormat read_format(const Config& config, std::optional<std::string> usual) {
  const std::string name =
      formats::lower(config.get<std::string>("quant_method", std::move(usual)));
  const Method* method = find_method(name);
  if (method == nullptr) {
    std::vector<std::string_view> known;
    for (const Method& each : kMethods) known.push_back(each.name);
    formats::unsupported(config, "quant_method", fmt::format("is \"{}\"", name),
                         fmt::format("{}", fmt::join(known, ", ")));
  }
  return format_of(method->name, method->read(config));
}

std::optional<std::string> method_by_keys(const Config& config) {
  if (config.mentions("quant_algo") || config.mentions("quantization")) return "modelopt";
  if (config.mentions("config_groups")) return "compressed-tensors";
  if (config.mentions("wbits")) return "squeezellm";
  return std::nullopt;
}

// Tensors that lie among a layer's and do not bear on its weights.
bool is_bystander(std::string_view name) {
  return name == "q_scale" || name == "k_scale" || name == "v_scale" || name == "output_scale" ||
         name == "output_zero_point" || name == "_extra_state" || name.ends_with("._amax");
}

}  // namespace

CheckpointFormat read_checkpoint_format(const std::filesystem::path& folder, const Config& config) {
  if (const std::optional<Config> section = config.section("quantization_config")) {
    return read_format(*section, method_by_keys(*section));
  }
  if (const std::optional<Config> section = config.section("compression_config")) {
    return format_of("compressed-tensors", formats::compressed_tensors(*section));
  }
  constexpr const char* kUsualMethods[] = {"modelopt", "gptq", "awq"};
  for (int i = 0; const std::string_view name : kQuantizationFiles) {
    const char* usual = kUsualMethods[i++];
    if (!std::filesystem::exists(std::filesystem::symlink_status(folder / name))) continue;
    const Config file = Config::read(folder / name);
    return read_format(file,
                       name == "quant_config.json" ? method_by_keys(file).value_or(usual) : usual);
  }
  return {};
}

std::vector<std::string> quantization_methods() {
  std::vector<std::string> names;
  const auto add = [&](std::string_view name) {
    if (!name.empty() && std::ranges::count(names, name) == 0) names.emplace_back(name);
  };
  for (const Method& method : kMethods) {
    add(method.name);
    std::ranges::for_each(method.aliases, add);
  }
  return names;
}

bool is_name_of_method(std::string_view name, std::string_view method) {
  const Method* found = find_method(method);
  return found != nullptr && answers_to(*found, name);
}

std::optional<StoredLayer> read_layer(const CheckpointFormat& format, const TensorSource& source,
                                      const ModuleSpec& module, bool has_bias) {
  std::optional<LayerFormat> stored_as = format.rule(module);
  StoredModule tensors(source, module);
  if (source.is_made_up()) {
    if (!stored_as || module.is_router) return std::nullopt;
    return make_random_layer(stored_as->scheme, module);
  }
  // Configs take in heads and routers, which tools leave alone unless told otherwise. A tied head
  // is omitted.
  const bool only_floats = std::ranges::all_of(
      tensors.others(), [](const std::string& name) { return name == "weight" || name == "bias"; });
  if ((module.is_head || module.is_router) && only_floats) return std::nullopt;

  std::optional<StoredLayer> layer;
  if (stored_as) {
    stored_as->read(tensors, layer.emplace(StoredLayer{stored_as->scheme}));
    if (!has_bias) tensors.allow_zeros("bias", "config.json gives this layer no bias");
  } else {
    tensors.allow("weight");
  }
  tensors.allow("bias");
  for (const std::string& name : tensors.others()) {
    if (is_bystander(name)) continue;
    tensors.refuse(
        name, layer ? "has no place in the scheme that the config gives its layer"
              : format.method.empty()
                  ? "belongs to a quantized layer, but there is no quantization config for weights"
                  : "is in a layer that the quantization config leaves unquantized");
  }
  return layer;
}

}  // namespace weft
