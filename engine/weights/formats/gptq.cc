// GPTQ, as AutoGPTQ, optimum and GPTQModel write it.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <utility>

#include "weft/engine/weights/formats/formats.h"
#include "weft/engine/weights/name_pattern.h"

namespace weft::formats {
namespace {

// How stored zero points differ from the true ones.
struct ZeroCoding {
  bool less_one = true;  // Version 1.
  int gptqmodel = -1;    // The major version, if it wrote the checkpoint.

  // GPTQModel takes the ones off a whole word at once, so a zero point of 0 borrows from the next.
  // Before version 7 it did so for 3 bits too, with the masks of three words in reverse.
  std::optional<std::array<std::uint32_t, 3>> taken_off_words(int bits) const {
    if (!less_one || gptqmodel < 0 || (bits == 3 && gptqmodel >= 7)) return std::nullopt;
    if (bits == 3) return {{0x24924924, 0x92492492, 0x49249249}};
    const std::uint32_t ones = ~0U / ((1U << bits) - 1);
    return {{ones, ones, ones}};
  }
};

int gptqmodel_version(const Config& config) {
  constexpr std::string_view kName = "gptqmodel:";
  const std::optional<Config> meta = config.section("meta");
  if (!meta) return -1;
  for (const std::string& tool : meta->holds<std::string>("quantizer")
                                     ? std::vector{meta->get<std::string>("quantizer")}
                                     : read_names(*meta, "quantizer")) {
    if (tool.starts_with(kName)) return std::strtol(tool.c_str() + kName.size(), nullptr, 10);
  }
  return -1;
}

// A checkpoint of one version that is labelled as the other would load, with every weight off.
void check_symmetry(const StoredModule& module, const StoredLayer& layer) {
  if (!layer.scheme.symmetric || !layer.zeros.present()) return;
  const std::vector<float>& zeros = layer.zeros.values;
  if (std::ranges::count(zeros, zeros.front()) < std::ssize(zeros)) return;
  module.refuse("qzeros", fmt::format("gives every group the zero point {}, though sym calls for "
                                      "{}: is checkpoint_format right?",
                                      zeros.front(), 1 << (layer.scheme.bits - 1)));
}

void read_tensors(StoredModule& module, StoredLayer& layer, ZeroCoding coding) {
  const Scheme& scheme = layer.scheme;
  read_codes(module, "qweight", CodeLayout::kAlongColumns, layer);
  layer.scales = scales_by_group(module, "scales", scheme);
  if (module.has("g_idx") || (scheme.act_order && scheme.group > 0)) {
    read_group_of_input(module, "g_idx", layer);
  }

  const int groups = scheme.groups(module.spec().inputs);
  const int cols = words_for(module.spec().outputs, scheme.bits);
  std::vector<std::uint32_t> words = read_words(module, "qzeros", groups, cols);
  const auto taken_off = coding.taken_off_words(scheme.bits);
  for (std::size_t i = 0; taken_off && i < words.size(); ++i)
    words[i] += (*taken_off)[i % cols % 3];
  const int offset = coding.less_one && !taken_off ? 1 : 0;
  const StoredCodes zeros{Matrix::dense(words.data(), DType::kI32, groups, cols),
                          CodeLayout::kAlongRows, scheme.bits};
  fill_zeros(module.spec(), layer, [&](int output, int group) {
    return (zeros.at(group, output) + offset) & ((1U << scheme.bits) - 1);
  });
  check_symmetry(module, layer);
}

// Where its two keys name different versions, transformers follows one and GPTQModel the other.
std::string read_layout(const Config& config) {
  const char* key = config.find<std::string>("checkpoint_format") ? "checkpoint_format" : "format";
  std::string format = read_choice(config, key, {"gptq", "gptq_v2", "marlin"}, "gptq");
  if (format != "marlin" && config.holds<std::string>("format") &&
      lower(config.get<std::string>("format")) == (format == "gptq" ? "gptq_v2" : "gptq")) {
    config.refuse("format", "contradicts checkpoint_format\n  keep the one that is right");
  }
  return format;
}

// What the config does not say is as in `base`, if there is one.
Scheme read_scheme(const Config& config, const std::optional<Scheme>& base) {
  read_choice(config, "pack_dtype", {"int32"}, "int32");
  return {.bits = read_bits(config, "bits", {2, 3, 4, 8},
                            base ? std::optional(base->bits) : std::nullopt),
          .packed = true,
          .group = read_group(config, "group_size", base ? base->group : 0),
          .symmetric = config.get<bool>("sym", base && base->symmetric),
          .act_order = config.get<bool>("desc_act", base && base->act_order)};
}

// The first that matches counts. An empty scheme leaves the layer unquantized.
using Overrides = std::vector<std::pair<NamePattern, std::optional<Scheme>>>;

Overrides read_overrides(const Config& config, const Scheme& base) {
  Overrides overrides;
  const std::optional<Config> dynamic = config.section("dynamic");
  if (!dynamic) return overrides;
  for (const std::string& key : dynamic->keys_as_written()) {
    const bool skips = key.starts_with("-:");
    const NamePattern pattern(key.substr(skips || key.starts_with("+:") ? 2 : 0), config,
                              "dynamic");
    const std::optional<Config> settings = skips ? std::nullopt : dynamic->section(key);
    overrides.emplace_back(pattern, std::nullopt);
    if (!skips) overrides.back().second = settings ? read_scheme(*settings, base) : base;
  }
  std::ranges::stable_partition(overrides, [](const auto& each) { return !each.second; });
  return overrides;
}

// The ends of the names of the quantized layers. Empty for all.
std::vector<std::string> read_listed(const Config& config) {
  using Lists = std::vector<std::vector<std::string>>;
  const std::string key = "modules_in_block_to_quantize";
  // optimum groups them by the order of quantization, and vLLM does not.
  if (config.holds<std::vector<std::string>>(key)) return read_names(config, key);
  std::vector<std::string> ends;
  for (const auto& list : config.get<Lists>(key, Lists())) {
    ends.insert(ends.end(), list.begin(), list.end());
  }
  return ends;
}

}  // namespace

FormatRule gptq(const Config& config) {
  const std::string format = read_layout(config);
  if (format == "marlin" || config.get<bool>("is_marlin_format", false)) return marlin(config);
  if (config.find<std::string>("rotation")) {
    unsupported(config, "rotation", "is set", "weights without transforms");
  }
  const ZeroCoding coding{format == "gptq", gptqmodel_version(config)};
  const Scheme base = read_scheme(config, std::nullopt);
  return [coding, base, overrides = read_overrides(config, base), listed = read_listed(config),
          head = config.get<bool>("lm_head", false)](
             const ModuleSpec& module) -> std::optional<LayerFormat> {
    const auto ends_name = [&](const std::string& end) { return module.name.ends_with(end); };
    if (module.is_head ? !head : !listed.empty() && std::ranges::none_of(listed, ends_name)) {
      return std::nullopt;
    }
    const auto special = std::ranges::find_if(
        overrides, [&](const auto& each) { return each.first.matches(module.name); });
    const std::optional<Scheme> scheme = special != overrides.end() ? special->second : base;
    if (!scheme) return std::nullopt;
    return LayerFormat{*scheme, [coding](StoredModule& tensors, StoredLayer& layer) {
                         read_tensors(tensors, layer, coding);
                       }};
  };
}

}  // namespace weft::formats
