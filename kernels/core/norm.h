// Normalization, fused with the residual sum before it and the quantization after it.
#pragma once

#include <array>

#include "weft/kernels/core/check.h"
#include "weft/kernels/core/matrix.h"

namespace weft {

enum class NormKind : std::uint8_t { kNone, kRms, kLayer };

// y = normalize(x) * (weight_offset + weight) + bias, in float32. kNone passes x through.
struct Norm {
  NormKind kind = NormKind::kNone;
  Matrix weight{};  // [1, width], of the input's dtype.
  Matrix bias{};    // Optional, likewise.
  float epsilon = 0;
  float weight_offset = 0;  // Gemma's 1, which 16-bit weights could not hold without rounding.
};

inline constexpr int kMaxNormOutputs = 2;

// What follows a reduction, in one pass over each row:
//   sum        = residual_in + branch_norm(scaled branch + bias), rounded to the residual's dtype
//   outputs[i] = norm_i(sum), as floats or quantized
//   residual   = sum, or the first output's unquantized value
struct AddNorm {
  struct Output {
    Norm norm;
    Rows rows;  // [M, width], of the residual's dtype, int8 or FP8.
  };

  Matrix branch;  // [M, width], of the residual's dtype or int32.
  InputScale branch_scale{};
  Matrix bias{};  // Optional [1, width].
  Norm branch_norm{};
  Matrix residual_in{};  // Optional [M, width]; may be `residual` itself.
  Matrix residual;       // [M, width]
  bool normalized_residual = false;
  std::array<Output, kMaxNormOutputs> outputs{};
  int output_count = 0;  // At least 1.
};

void check(const AddNorm& op);
// For the checks of operators that hold a Norm.
void check_norm(const Checker& checker, std::string_view name, const Norm& norm, DType dtype,
                int width);

}  // namespace weft
