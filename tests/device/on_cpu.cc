#include "weft/engine/backend/cpu/cpu_device.h"
#include "weft/tests/device/device_test.h"

namespace weft::test {

std::unique_ptr<Device> make_test_device() {
  return make_cpu_device({.threads = 2});
}

}  // namespace weft::test
