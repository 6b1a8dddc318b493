// The CUDA backend, with NCCL for collectives.
#pragma once

#include <memory>

#include "weft/engine/backend/device.h"

namespace weft {

// 0 where there is no driver or no GPU.
int cuda_device_count();

// Makes GPU `index` current for the calling thread, which is the one to enqueue work from. Throws,
// naming the cause, if the GPU is missing or is not one that the kernels were built for.
std::unique_ptr<Device> make_cuda_device(int index);

}  // namespace weft
