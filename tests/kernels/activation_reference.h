// The activation functions as they are defined.
#pragma once

#include <cmath>
#include <numbers>

#include "weft/kernels/core/activation.h"

namespace weft::test {

inline double activated(Activation function, double x) {
  switch (function) {
    case Activation::kIdentity:
      break;
    case Activation::kSilu:
      return x / (1 + std::exp(-x));
    case Activation::kGeluErf:
      return x / 2 * (1 + std::erf(x / std::numbers::sqrt2));
    case Activation::kGeluTanh:
      return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
  }
  return x;
}

}  // namespace weft::test
