// The CUDA backend, with NCCL for collectives.
#pragma once

#include <memory>
#include <optional>

#include "weft/engine/backend/device.h"

namespace weft {

// For people: the versions of the driver, the runtime and NCCL. Throws if the driver cannot be
// used.
std::string describe_cuda();
// 0 where there is no driver or no GPU.
int cuda_device_count();
// The index that the GPU with this DeviceInfo::uuid has now; it changes when another GPU drops out.
// Throws if there is none.
int cuda_device_index(const std::string& uuid);

// Makes GPU `index` current for the calling thread, which is the one to enqueue work from. Throws,
// naming the cause, if the GPU is missing or is not one that the kernels were built for.
// `max_capability`, 80 or 89, has a newer GPU run the kernels of that compute capability.
std::unique_ptr<Device> make_cuda_device(int index, std::optional<int> max_capability = {});

}  // namespace weft
