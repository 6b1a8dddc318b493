#include <hwy/targets.h>

#include <cstdlib>
#include <string_view>

#include "weft/engine/backend/cpu/cpu_device.h"
#include "weft/tests/device/device_test.h"
#include "weft/tests/support/capability.h"

namespace weft::test {
namespace {

// WEFT_MAX_VECTOR_BITS, 128 or 32, has an x86 CPU run the kernels of one with shorter vectors.
void limit_vectors() {
  const char* bits = std::getenv("WEFT_MAX_VECTOR_BITS");
  if (bits == nullptr) return;
  // Better instruction sets have lower bits.
  hwy::DisableTargets((std::string_view(bits) == "128" ? HWY_SSE4 : HWY_EMU128) - 1);
}

}  // namespace

std::unique_ptr<Device> make_test_device() {
  limit_vectors();
  return make_cpu_device({.threads = 2});
}

bool lacks_clusters() {
  return false;
}

}  // namespace weft::test
