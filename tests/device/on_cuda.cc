#include "weft/engine/backend/cuda/cuda_device.h"
#include "weft/kernels/cuda/launcher.h"
#include "weft/tests/device/device_test.h"
#include "weft/tests/support/capability.h"

namespace weft::test {

std::unique_ptr<Device> make_test_device() {
  return cuda_device_count() > 0 ? make_cuda_device(0, max_capability()) : nullptr;
}

bool lacks_clusters() {
  return !cuda::device_limits(max_capability().value_or(cuda::kHopper)).is_hopper();
}

}  // namespace weft::test
