// Host memory that the GPU can reach.
#pragma once

#include "weft/engine/backend/device.h"

namespace weft::cuda {

Buffer allocate_pinned(std::size_t bytes);

}  // namespace weft::cuda
