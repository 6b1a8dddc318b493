// Loads that a kernel issues while the kernels before it still run. Issued at once they would queue
// up in front of memory, and every access of the running kernel would wait behind them: on an H100,
// quantizing one row then takes 7 us in place of 1.5. So they go no faster than memory serves them.
#pragma once

#include <cstdint>

namespace weft::cuda {

// The time between a block's loads, if all blocks together ask for `bytes` with each.
int early_load_period_ns(std::int64_t bytes);

}  // namespace weft::cuda
