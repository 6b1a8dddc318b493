// The sum that every CPU collective takes.
#pragma once

#include <span>

#include "weft/kernels/core/matrix.h"

namespace weft::cpu {

// out = terms[0] + terms[1] + ..., in float32 and rounded once. All are single rows of one shape.
void sum_in_order(std::span<const Matrix> terms, const Matrix& out);

}  // namespace weft::cpu
