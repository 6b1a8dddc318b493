// A kernel that costs what a collective would, on a machine that has no link to run one over.
#pragma once

#include <cstddef>
#include <span>

#include "weft/kernels/cuda/launcher.h"

namespace weft::cuda {

// Holds `sms` SMs for `seconds`, and makes the copies meanwhile.
struct LinkStandIn {
  // Writes all of `to` from `from`, which it reads again and again if that is shorter. The two may
  // overlap.
  struct Copy {
    const std::byte* from = nullptr;
    std::size_t from_bytes = 0;
    std::byte* to = nullptr;
    std::size_t to_bytes = 0;
  };

  std::span<const Copy> copies;
  double seconds = 0;
  int sms = 0;
  int cluster_size = 1;  // Where the GPU has clusters.
};

void run(const LinkStandIn& op, cudaStream_t stream, const DeviceLimits& limits);

}  // namespace weft::cuda
