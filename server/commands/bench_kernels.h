// `weft bench kernels`: each kernel against its roofline, and GEMMs against cuBLASLt.
#pragma once

#include <iosfwd>

#include "weft/engine/bench/kernel_bench.h"
#include "weft/engine/hub/hub.h"

namespace weft {

// A model without a name stands for the default shapes.
void run_bench_kernels(Device& device, ModelSource model, const bench::KernelOptions& options,
                       bool json, std::ostream& out);

}  // namespace weft
