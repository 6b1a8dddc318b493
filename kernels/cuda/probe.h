// Which of the architectures that this program was built for the current GPU runs.
#pragma once

namespace weft::cuda {

// The compute capability, times ten, that the kernels were compiled for. 0 if none suits the GPU.
int compiled_capability();

}  // namespace weft::cuda
