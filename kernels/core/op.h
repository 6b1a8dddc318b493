// Every operator as one value type. An operator is a struct of arguments with a `check` here and a
// `run` in each of kernels/cpu and kernels/cuda.
#pragma once

#include <variant>

#include "weft/kernels/core/activation.h"
#include "weft/kernels/core/attention.h"
#include "weft/kernels/core/copy_blocks.h"
#include "weft/kernels/core/experts.h"
#include "weft/kernels/core/gated_gemm.h"
#include "weft/kernels/core/gemm.h"
#include "weft/kernels/core/lookup.h"
#include "weft/kernels/core/norm.h"
#include "weft/kernels/core/sampling.h"
#include "weft/kernels/core/transpose.h"
#include "weft/kernels/core/weight_only.h"

namespace weft {

using Op =
    std::variant<Activate, AddNorm, Attention, CapLogits, CombineRows, CopyBlocks, Dequantize,
                 DispatchRows, Embed, GatedGemm, GatherRows, Gemm, PackedGemm, QuantizeGroups,
                 Repack, RotateAndCache, RouteTokens, SampleTokens, Transpose, WriteRecords>;

}  // namespace weft
