// Collectives among GPUs, through NCCL.
#pragma once

#include <memory>
#include <string>

#include "weft/engine/backend/communicator.h"

namespace weft::cuda {

// Blocks of two: a lone block would strand the other SM of a GEMM cluster.
inline constexpr int kCollectiveClusterSize = 2;

std::string new_nccl_id();

// On the current GPU. The streams must be CudaStreams, and graphs that hold a collective must be
// destroyed before the group.
std::unique_ptr<Communicator> join_nccl_group(const GroupOptions& options);

}  // namespace weft::cuda
