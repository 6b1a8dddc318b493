// Launching a kernel so that its start overlaps the end of the one before it (programmatic
// dependent launch, on Hopper). A decode step is hundreds of kernels of a few microseconds each.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <algorithm>

#include "weft/kernels/core/check.h"
#include "weft/kernels/cuda/launcher.h"

namespace weft::cuda {

// A kernel calls this before it writes, and before it reads what the kernels of its step make. Some
// thread of it must: else it could end first, and let its successor overtake its predecessor.
__device__ inline void await_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Lets the next kernel's blocks take free SMs and run up to their await_previous_kernel().
__device__ inline void admit_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

struct Grid {
  dim3 blocks;
  dim3 threads;
  int shared_bytes = 0;
  // For a kernel whose launches differ: the limit is the function's, and graphs hold earlier ones.
  int most_shared_bytes = 0;
  int cluster_size = 1;  // Along x.
};

template <typename... Params, typename... Args>
void launch(std::string_view what, void (*kernel)(Params...), const Grid& grid,
            const Launcher& launcher, const Args&... args) {
  const DeviceLimits& limits = launcher.limits();
  const int shared_bytes = std::max(grid.shared_bytes, grid.most_shared_bytes);
  // Checked here, so that a newer card that stands in for an older one fails as that would.
  if (shared_bytes > limits.shared_bytes_per_block) ensure(cudaErrorLaunchOutOfResources, what);
  if (grid.cluster_size > 1 && !limits.is_hopper()) ensure(cudaErrorInvalidClusterSize, what);
  if (shared_bytes > 0) {
    ensure(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes),
           what);
  }
  cudaLaunchAttribute attributes[2] = {};
  attributes[0].id = cudaLaunchAttributeProgrammaticStreamSerialization;
  attributes[0].val.programmaticStreamSerializationAllowed = 1;
  attributes[1].id = cudaLaunchAttributeClusterDimension;
  attributes[1].val.clusterDim = {static_cast<unsigned>(grid.cluster_size), 1, 1};
  const unsigned used = grid.cluster_size > 1 ? 2 : 1;
  const cudaLaunchConfig_t config{
      grid.blocks,       grid.threads, static_cast<std::size_t>(grid.shared_bytes),
      launcher.stream(), attributes,   limits.is_hopper() ? used : 0};
  ensure(cudaLaunchKernelEx(&config, kernel, args...), what);
}

// Calls body(T{}) with the CUDA type of a 16-bit dtype.
template <typename Body>
void with_half_type(const Checker& checker, DType dtype, Body body) {
  if (dtype == DType::kBF16) return body(__nv_bfloat16{});
  if (dtype == DType::kF16) return body(__half{});
  checker.fail("CUDA computes in bfloat16 or float16 only");
}

}  // namespace weft::cuda
