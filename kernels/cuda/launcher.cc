#include "weft/kernels/cuda/launcher.h"

#include <fmt/core.h>

#include <algorithm>
#include <stdexcept>

#include "weft/kernels/cuda/probe.h"

namespace weft::cuda {
namespace {

int usable_capability(const cudaDeviceProp& gpu) {
  const auto refuse = [&](std::string_view problem) {
    throw std::runtime_error(fmt::format("the GPU ({}) has compute capability {}.{}, {}", gpu.name,
                                         gpu.major, gpu.minor, problem));
  };
  const int own = 10 * gpu.major + gpu.minor;
  if (own < kAmpere) refuse("and the kernels need 8.0 (Ampere) or later\n  try --device cpu");
  const int compiled = compiled_capability();
  if (compiled == 0) {
    refuse("which this build leaves out\n  try building with the default WEFT_CUDA_ARCHITECTURES");
  }
  if (own == kHopper && compiled == kHopper) return kHopper;
  return own >= kAda && WEFT_HAS_ADA_CODE ? kAda : kAmpere;
}

Owned<void*, cudaFree> allocate(std::size_t bytes) {
  void* memory = nullptr;
  ensure(cudaMalloc(&memory, bytes), "allocating a stream's scratch memory");
  return Owned<void*, cudaFree>(memory);
}

}  // namespace

void ensure(cudaError_t status, std::string_view what) {
  if (status == cudaSuccess) return;
  throw std::runtime_error(fmt::format("CUDA failed {}: {}", what, cudaGetErrorString(status)));
}

void ensure(cublasStatus_t status, std::string_view what) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw std::runtime_error(
      fmt::format("cuBLASLt failed {}: {}", what, cublasLtGetStatusString(status)));
}

DeviceLimits device_limits(int most_capability) {
  constexpr int kLeastSharedBytes = 99 << 10;  // Compute capabilities 8.6 and 8.9.
  if (most_capability != kAmpere && most_capability != kAda && most_capability != kHopper) {
    throw std::invalid_argument(fmt::format(
        "the highest compute capability must be 80, 89 or 90, not {}", most_capability));
  }
  int device = 0;
  cudaDeviceProp gpu{};
  ensure(cudaGetDevice(&device), "finding the GPU");
  ensure(cudaGetDeviceProperties(&gpu, device), "reading the GPU's limits");
  DeviceLimits limits{.sm_count = gpu.multiProcessorCount,
                      .shared_bytes_per_block = static_cast<int>(gpu.sharedMemPerBlockOptin),
                      .capability = std::min(usable_capability(gpu), most_capability)};
  if (most_capability < kHopper) {
    limits.shared_bytes_per_block = std::min(limits.shared_bytes_per_block, kLeastSharedBytes);
  }
  return limits;
}

Launcher::Launcher(cudaStream_t stream, const DeviceLimits& limits)
    : stream_(stream),
      limits_(limits),
      scratch_(allocate(kScratchBytes)),
      counters_(allocate(kCounters * sizeof(int))) {
  cublasLtHandle_t blas = nullptr;
  ensure(cublasLtCreate(&blas), "starting");
  blas_.reset(blas);
  ensure(cudaMemsetAsync(counters_.get(), 0, kCounters * sizeof(int), stream), "clearing counters");
}

}  // namespace weft::cuda
