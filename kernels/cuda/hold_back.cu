#include "weft/kernels/cuda/hold_back.h"
#include "weft/kernels/cuda/launch.cuh"

namespace weft::cuda {
namespace {

// A kernel that never admits the next one still lets it start once its blocks have exited, and CUDA
// promises its writes only to those who await it. This one does, and holds back all that follow.
__global__ void only_await() {
  await_previous_kernel();
}

}  // namespace

void hold_back(const Launcher& launcher) {
  launch("holding back later kernels", only_await, {.blocks = 1, .threads = 1}, launcher);
}

}  // namespace weft::cuda
