// Collectives among GPUs, through NCCL.
#pragma once

#include <memory>
#include <string>

#include "weft/engine/backend/communicator.h"
#include "weft/kernels/cuda/launcher.h"

namespace weft::cuda {

// On Hopper, blocks of two: a lone block would strand the other SM of a GEMM cluster.
inline constexpr int kCollectiveClusterSize = 2;

std::string nccl_version();
std::string new_nccl_id();

// On the current GPU. The streams must be CudaStreams, and graphs that hold a collective must be
// destroyed before the group.
std::unique_ptr<Communicator> join_nccl_group(const GroupOptions& options,
                                              const DeviceLimits& limits);

}  // namespace weft::cuda
