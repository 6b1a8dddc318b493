#include "weft/kernels/cuda/attention/hopper/kernel.cuh"

namespace weft::cuda::attention {

void launch_hopper_prefill(const Attention& op, const Launcher& launcher) {
  hopper::launch_tiles<false>(op, {}, launcher);
}

}  // namespace weft::cuda::attention
