#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <cstring>
#include <sstream>

#include "weft/engine/weights/formats/formats.h"

namespace weft::formats {
namespace {

// Only GPT-2 needs this, which is small.
void transpose_bytes(StoredLayer& layer) {
  const Matrix from = layer.codes.data;
  const auto bytes = std::make_shared<std::vector<std::byte>>(from.bytes());
  const Matrix to = Matrix::dense(bytes->data(), from.dtype, from.cols, from.rows);
  for (int r = 0; r < from.rows; ++r) {
    for (int c = 0; c < from.cols; ++c) to.row(c)[r] = from.row(r)[c];
  }
  layer.codes.data = to;
  layer.memory = bytes;
}

}  // namespace

std::string lower(std::string text) {
  for (char& c : text) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return text;
}

void unsupported(const Config& config, const std::string& key, std::string_view finding,
                 std::string_view supported) {
  config.refuse(key, fmt::format("{}; Weft runs {}\n  try another checkpoint of this model, or the "
                                 "16-bit one with --quantization int8, fp8 or int4",
                                 finding, supported));
}

std::string key_among(const Config& config, std::initializer_list<const char*> keys) {
  const auto* found = std::ranges::find_if(keys, [&](auto key) { return config.mentions(key); });
  return found != keys.end() ? *found : *keys.begin();
}

std::string read_choice(const Config& config, const std::string& key,
                        std::initializer_list<std::string_view> choices,
                        std::optional<std::string> fallback) {
  if (fallback && !config.find<std::string>(key)) return *std::move(fallback);
  const auto value = config.get<std::string>(key);
  if (std::ranges::count(choices, lower(value)) == 0) {
    unsupported(config, key, fmt::format("is \"{}\"", value),
                fmt::format("{}", fmt::join(choices, ", ")));
  }
  return lower(value);
}

int read_bits(const Config& config, const std::string& key, std::initializer_list<int> choices,
              std::optional<int> fallback) {
  const int bits = config.get<int>(key, fallback);
  if (std::ranges::count(choices, bits) == 0) {
    unsupported(config, key, fmt::format("is {}", bits),
                fmt::format("{} bits here", fmt::join(choices, ", ")));
  }
  return bits;
}

int read_group(const Config& config, const std::string& key, std::optional<int> fallback) {
  if (fallback && !config.find<int>(key)) return *fallback;
  return config.get<int>(key) == -1 ? 0 : config.size(key);
}

void read_block(const Config& config, const std::string& key, Scheme& scheme) {
  std::vector<std::int64_t> sizes(2);
  if (config.holds<std::string>(key)) {
    char cross = 0;
    std::istringstream(config.get<std::string>(key)) >> sizes[0] >> cross >> sizes[1];
  } else {
    sizes = config.get<std::vector<std::int64_t>>(key);
  }
  if (sizes.size() != 2 || std::ranges::min(sizes) < 1 ||
      std::ranges::max(sizes) > Config::kLargestSize) {
    config.refuse(key, "must be two sizes, such as [128, 128]");
  }
  scheme.block = static_cast<int>(sizes[0]);
  scheme.group = static_cast<int>(sizes[1]);
}

std::vector<std::string> read_names(const Config& config, const std::string& key) {
  return config.get<std::vector<std::string>>(key, std::vector<std::string>());
}

void check_kv_cache_scheme(const Config& config) {
  if (config.holds<std::string>("kv_cache_scheme")) {
    read_choice(config, "kv_cache_scheme", {"fp8"});
  } else if (const std::optional<Config> scheme = config.section("kv_cache_scheme")) {
    read_choice(*scheme, "type", {"float"});
    read_bits(*scheme, "num_bits", {8}, 8);
    read_choice(*scheme, "strategy", {"tensor", "attn_head"}, "tensor");
  }
}

int words_for(int codes, int bits) {
  return ceil_div(codes * bits, 32);
}

void read_codes(StoredModule& module, const std::string& name, CodeLayout layout,
                StoredLayer& layer) {
  const int n = module.spec().outputs;
  const int k = module.spec().inputs;
  const int bits = layout == CodeLayout::kBytes ? 8 : layer.scheme.bits;
  const auto take = [&](DType dtype, int rows, int cols) {
    layer.codes = {module.matrix(name, dtype, rows, cols), layout, bits};
  };
  layer.codes_tensor = module.full_name(name);
  switch (layout) {
    case CodeLayout::kAlongRows:
      return take(DType::kI32, n, words_for(k, bits));
    case CodeLayout::kAlongColumns:
      return take(DType::kI32, words_for(k, bits), n);
    case CodeLayout::kAwq:
      return take(DType::kI32, k, words_for(n, bits));
    case CodeLayout::kMarlin:
      return take(DType::kI32, k / 16, 2 * n);
    case CodeLayout::kBytes:
      break;
  }
  const DType dtype = layer.scheme.numbers == Scheme::Numbers::kFp8 ? DType::kF8 : DType::kI8;
  if (!module.spec().transposed) return take(dtype, n, k);
  take(dtype, k, n);
  transpose_bytes(layer);
}

Grid scales_by_output(StoredModule& module, const std::string& name, const Scheme& scheme) {
  const int groups = scheme.groups(module.spec().inputs);
  return {module.full_name(name),
          module.floats(name, {scheme.blocks(module.spec().outputs), groups}),
          static_cast<std::size_t>(groups), 1};
}

Grid scales_by_group(StoredModule& module, const std::string& name, const Scheme& scheme) {
  const int outputs = module.spec().outputs;
  return {module.full_name(name),
          module.floats(name, {scheme.groups(module.spec().inputs), outputs}), 1,
          static_cast<std::size_t>(outputs)};
}

std::vector<float> positive_scales(StoredModule& module, const std::string& name, int count) {
  std::vector<float> scales = module.floats(name, {count});
  for (const float scale : scales) {
    if (scale > 0 && std::isnormal(scale)) continue;
    module.refuse(name, fmt::format("holds {}, not a positive scale", scale));
  }
  return scales;
}

std::vector<std::uint32_t> read_words(StoredModule& module, const std::string& name, int rows,
                                      int cols) {
  const Matrix stored = module.matrix(name, DType::kI32, rows, cols);
  std::vector<std::uint32_t> words(stored.bytes() / sizeof(std::uint32_t));
  std::memcpy(words.data(), stored.data, stored.bytes());
  return words;
}

void read_group_of_input(StoredModule& module, const std::string& name, StoredLayer& layer) {
  const int inputs = module.spec().inputs;
  layer.group_of_input = module.integers(name, {inputs}, 0, layer.scheme.groups(inputs) - 1);
}

void read_input_scale(StoredModule& module, StoredLayer& layer) {
  if (!layer.scheme.inputs || layer.scheme.inputs->dynamic) return;
  const char* name = module.has("activation_scale") ? "activation_scale" : "input_scale";
  layer.input_scale = positive_scales(module, name, 1).front();
}

}  // namespace weft::formats
