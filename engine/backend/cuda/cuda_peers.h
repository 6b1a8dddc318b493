// The peer all-reduce among GPUs: over CUDA IPC, or plain pointers for ranks in one process.
#pragma once

#include <memory>

#include "weft/engine/backend/device.h"

namespace weft::cuda {

// On the current GPU, which is the device's. The streams must be CudaStreams.
//
// Ranks that are threads on one card need CUDA_DEVICE_MAX_CONNECTIONS=32, and while a reduction
// runs none may allocate, free or load a kernel: each of these can wait for the card to be idle.
std::unique_ptr<PeerGroup> make_cuda_peer(Device& device, const PeerOptions& options);

}  // namespace weft::cuda
