// The quantized formats. Each turns its config into a rule, and has a row in quantization.cc.
#pragma once

#include <initializer_list>

#include "weft/engine/weights/config.h"
#include "weft/engine/weights/quantization.h"

namespace weft::formats {

FormatRule awq(const Config& config);
FormatRule compressed_tensors(const Config& outer);
FormatRule fp8(const Config& config);
FormatRule gptq(const Config& config);
FormatRule marlin(const Config& config);
FormatRule modelopt(const Config& outer);
FormatRule squeezellm(const Config& config);

// What configs have in common.

std::string lower(std::string text);
// "KEY FINDING; Weft runs SUPPORTED", and a way out.
[[noreturn]] void unsupported(const Config& config, const std::string& key,
                              std::string_view finding, std::string_view supported);
// Of several names for one setting, the first that is there, or else the first.
std::string key_among(const Config& config, std::initializer_list<const char*> keys);
// In lower case. The fallback need not be among the choices.
std::string read_choice(const Config& config, const std::string& key,
                        std::initializer_list<std::string_view> choices,
                        std::optional<std::string> fallback = {});
int read_bits(const Config& config, const std::string& key, std::initializer_list<int> choices,
              std::optional<int> fallback = {});
// As Scheme::group, from a size or -1.
int read_group(const Config& config, const std::string& key, std::optional<int> fallback = {});
// Into the scheme, from [outputs, inputs] or "OUTPUTSxINPUTS".
void read_block(const Config& config, const std::string& key, Scheme& scheme);
std::vector<std::string> read_names(const Config& config, const std::string& key);
// Refuses any but FP8.
void check_kv_cache_scheme(const Config& config);

// What layers have in common.

// The int32 words that hold so many codes.
int words_for(int codes, int bits);
void read_codes(StoredModule& module, const std::string& name, CodeLayout layout,
                StoredLayer& layer);
// Stored as [blocks, groups].
Grid scales_by_output(StoredModule& module, const std::string& name, const Scheme& scheme);
// Stored as [groups, outputs].
Grid scales_by_group(StoredModule& module, const std::string& name, const Scheme& scheme);
std::vector<float> positive_scales(StoredModule& module, const std::string& name, int count);
// An aligned copy.
std::vector<std::uint32_t> read_words(StoredModule& module, const std::string& name, int rows,
                                      int cols);
// Sets the layer's zeros to at(output, group), unless all are the symmetric one.
template <typename At>
void fill_zeros(const ModuleSpec& module, StoredLayer& layer, At at) {
  const int blocks = layer.scheme.blocks(module.outputs);
  const int groups = layer.scheme.groups(module.inputs);
  Grid zeros{.block_step = 1, .group_step = static_cast<std::size_t>(blocks)};
  zeros.values.reserve(zeros.group_step * groups);
  bool symmetric = true;
  for (int group = 0; group < groups; ++group) {
    for (int block = 0; block < blocks; ++block) {
      const int zero = at(block, group);
      symmetric = symmetric && zero == 1 << (layer.codes.bits - 1);
      zeros.values.push_back(static_cast<float>(zero));
    }
  }
  if (!symmetric) layer.zeros = std::move(zeros);
}
void read_group_of_input(StoredModule& module, const std::string& name, StoredLayer& layer);
// `input_scale`, or transformers' `activation_scale`, if the scheme's inputs are static.
void read_input_scale(StoredModule& module, StoredLayer& layer);
// The tensors of `fp8`, which ModelOpt shares.
void read_fp8_layer(StoredModule& module, StoredLayer& layer);

}  // namespace weft::formats
