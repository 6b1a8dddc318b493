// The tiled kernel, which is compiled for each kind of operands in a file of its own.
#pragma once

#include <optional>

#include "weft/kernels/core/activation.h"
#include "weft/kernels/core/gemm.h"
#include "weft/kernels/cuda/gemm/tiled/tile.h"
#include "weft/kernels/cuda/launcher.h"

namespace weft::cuda::tiled {

// K is not 0. The output is aligned and has 16 bits, or is float32 from float operands. With a gate
// it has half the columns, and takes gate(first half) * second half. kLineScales is for FP8 with
// scales per group.
template <DType kOperands, bool kLineScales = false>
void run(const Gemm& op, std::optional<SigmoidGate> gate, const Plan& plan,
         const Launcher& launcher);

}  // namespace weft::cuda::tiled
