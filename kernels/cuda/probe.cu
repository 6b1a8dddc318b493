#include "weft/kernels/cuda/launcher.h"
#include "weft/kernels/cuda/probe.h"

namespace weft::cuda {
namespace {

__global__ void probe() {}

}  // namespace

int compiled_capability() {
  cudaFuncAttributes attributes{};
  const cudaError_t status = cudaFuncGetAttributes(&attributes, probe);
  if (status == cudaErrorNoKernelImageForDevice || status == cudaErrorInvalidDeviceFunction) {
    cudaGetLastError();
    return 0;
  }
  ensure(status, "loading the kernels");
  return attributes.ptxVersion;
}

}  // namespace weft::cuda
