#include "weft/engine/backend/cpu/cpu_device.h"
#include "weft/tests/device/device_test.h"
#include "weft/tests/support/capability.h"

namespace weft::test {

std::unique_ptr<Device> make_test_device() {
  return make_cpu_device({.threads = 2});
}

bool lacks_clusters() {
  return false;
}

}  // namespace weft::test
