#include "weft/engine/model/attention_loader.h"

#include "weft/engine/model/stages.h"
#include "weft/engine/weights/kv_scales.h"

namespace weft {

AttentionLoader::AttentionLoader(const Loading& loading)
    : loading_(loading),
      spec_(loading.spec),
      heads_(share_heads(spec_.query_heads, spec_.kv_heads, spec_.head_size, loading.options.rank)),
      alibi_{upload_own(spec_.alibi_slopes, heads_.query)} {
  const int length = loading.options.max_length.value_or(spec_.default_length());
  for (const RopeSpec& rope : spec_.ropes) {
    const std::vector<float> frequencies = rope.frequencies(length);
    rotaries_.push_back({loading.upload.floats(frequencies), static_cast<int>(frequencies.size()),
                         rope.pairing, rope.magnitude});
  }
}

Branch AttentionLoader::load(const std::string& scope, int layer) const {
  const ModuleNames& names = spec_.names;
  const Projection out{.module = loading_.layer_module(scope + names.attention_out, spec_.width,
                                                       spec_.query_heads * spec_.head_size),
                       .has_bias = spec_.attention_out_bias,
                       .inputs = heads_.query,
                       .input_unit = spec_.head_size};
  const AttentionStage::Parts parts{
      .dtype = loading_.options.dtype,
      .layer = layer,
      .spec = spec_.layers[layer],
      .heads = heads_.map,
      .qkv = loading_.linears.column_parallel(qkv_shares(scope)),
      .query_norm = loading_.norm(scope, names.query_norm, spec_.head_size),
      .key_norm = loading_.norm(scope, names.key_norm, spec_.head_size),
      .rotary = rotaries_.empty() ? Rotary{} : rotaries_.at(spec_.layers[layer].rope),
      .score_cap = spec_.score_cap,
      .alibi = alibi_,
      .out = loading_.linears.row_parallel(out)};
  Branch branch{std::make_unique<AttentionStage>(parts), {parts.qkv.input_format()}};
  if (out.has_bias) branch.biased = {out.module.name};
  return branch;
}

KvScales AttentionLoader::load_kv_scales(const std::string& scope) const {
  if (!loading_.options.fp8_cache) return {};
  const StoredKvScales scales =
      read_kv_scales(loading_.source, parent_of(scope + spec_.names.attention_out), spec_.kv_heads);
  return {upload_own(scales.keys, heads_.key_value), upload_own(scales.values, heads_.key_value)};
}

std::vector<Projection> AttentionLoader::qkv_shares(const std::string& scope) const {
  const ModuleNames& names = spec_.names;
  const int size = spec_.head_size;
  const int query = spec_.query_heads * size;
  const int kv = spec_.kv_heads * size;
  std::vector<Projection> whole = loading_.column_shares(scope, names.fused_qkv, spec_.qkv_bias,
                                                         {{names.query, query, heads_.query},
                                                          {names.key, kv, heads_.key_value},
                                                          {names.value, kv, heads_.key_value}});
  if (!spec_.qkv_by_head || heads_.query.range.empty()) return whole;

  const Range own = heads_in(heads_.query);
  std::vector<Projection> by_head;
  for (int part = 0; part < 3; ++part) {
    for (int head = own.begin; head < own.end; ++head) {
      by_head.emplace_back(whole.front()).outputs =
          Share{{0, size}}.shifted((3 * head + part) * size);
    }
  }
  return by_head;
}

Range AttentionLoader::heads_in(const Share& columns) const {
  return {columns.range.begin / spec_.head_size, columns.range.end / spec_.head_size};
}

const float* AttentionLoader::upload_own(std::span<const float> by_head,
                                         const Share& columns) const {
  if (by_head.empty()) return nullptr;
  const Range own = heads_in(columns);
  return loading_.upload.floats(by_head.subspan(own.begin, own.size()));
}

}  // namespace weft
