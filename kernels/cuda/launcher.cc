#include "weft/kernels/cuda/launcher.h"

#include <fmt/core.h>

#include <algorithm>
#include <stdexcept>

namespace weft::cuda {
namespace {

int device_attribute(cudaDeviceAttr attribute) {
  int device = 0;
  int value = 0;
  ensure(cudaGetDevice(&device), "finding the GPU");
  ensure(cudaDeviceGetAttribute(&value, attribute, device), "reading the GPU's limits");
  return value;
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
  DeviceLimits limits{
      .sm_count = device_attribute(cudaDevAttrMultiProcessorCount),
      .shared_bytes_per_block = device_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin),
      .capability = most_capability};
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
