#include "weft/engine/weights/kv_scales.h"

#include <fmt/core.h>

#include "weft/engine/weights/formats/formats.h"

namespace weft {
namespace {

// `letter` is k or v.
std::vector<float> read_scales(StoredModule attention, char letter, int kv_heads) {
  attention.allow_zeros(fmt::format("{}_zero_point", letter), "an FP8 cache has no zero points");
  for (const char* spelling : {"{0}_scale", "attn.{0}_scale", "{0}_proj.{0}_scale",
                               "qkv_proj.{0}_scale", "{0}_proj.output_scale", "kv_scale"}) {
    const std::string name = fmt::format(fmt::runtime(spelling), letter);
    if (!attention.has(name)) continue;
    std::vector<float> scales =
        formats::positive_scales(attention, name, attention.has_shape(name, {}) ? 1 : kv_heads);
    const float first = scales.front();
    scales.resize(kv_heads, first);
    return scales;
  }
  return {};
}

}  // namespace

StoredKvScales read_kv_scales(const TensorSource& source, const std::string& attention,
                              int kv_heads) {
  const StoredModule module(source, {attention});
  return {read_scales(module, 'k', kv_heads), read_scales(module, 'v', kv_heads)};
}

}  // namespace weft
