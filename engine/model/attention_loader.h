// Loads a rank's heads of each layer's attention.
#pragma once

#include <span>

#include "weft/engine/model/loading.h"

namespace weft {

class AttentionLoader {
 public:
  explicit AttentionLoader(const Loading& loading);

  const HeadMap& heads() const { return heads_.map; }
  // `scope` comes before the names of the layer's modules.
  Branch load(const std::string& scope, int layer) const;
  KvScales load_kv_scales(const std::string& scope) const;

 private:
  std::vector<Projection> qkv_shares(const std::string& scope) const;
  Range heads_in(const Share& columns) const;
  // This rank's of a number for each head, or null if there are none.
  const float* upload_own(std::span<const float> by_head, const Share& columns) const;

  const Loading& loading_;
  const ModelSpec& spec_;
  HeadShare heads_;
  std::vector<Rotary> rotaries_;
  Alibi alibi_;
};

}  // namespace weft
