#include "weft/engine/backend/cuda/cuda_device.h"
#include "weft/tests/device/device_test.h"

namespace weft::test {

std::unique_ptr<Device> make_test_device() {
  return cuda_device_count() > 0 ? make_cuda_device(0) : nullptr;
}

}  // namespace weft::test
