// A Norm made ready for float32 rows.
#pragma once

#include <span>
#include <vector>

#include "weft/kernels/core/norm.h"

namespace weft::cpu {

class Normalizer {
 public:
  Normalizer() = default;
  explicit Normalizer(const Norm& norm);

  void apply(std::span<float> row) const;

 private:
  NormKind kind_ = NormKind::kNone;
  float epsilon_ = 0;
  std::vector<float> weight_;
  std::vector<float> bias_;
};

}  // namespace weft::cpu
