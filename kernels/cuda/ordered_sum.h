// The sum of the terms that other ranks have sent, with the bits of the peer all-reduce.
#pragma once

#include "weft/kernels/core/matrix.h"
#include "weft/kernels/cuda/launcher.h"

namespace weft::cuda {

// `out` is one row, at any address. Each row of `terms` starts on 16 bytes.
void sum_in_order(const Matrix& terms, const Matrix& out, const Launcher& launcher);

}  // namespace weft::cuda
