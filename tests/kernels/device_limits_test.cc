#include "weft/kernels/cuda/launcher.h"
#include "weft/tests/support/errors.h"

namespace weft::cuda {
namespace {

class DeviceLimitsTest : public testing::Test {
 protected:
  void SetUp() override {
    int count = 0;
    if (cudaGetDeviceCount(&count) != cudaSuccess || count == 0) GTEST_SKIP() << "no GPU";
  }

  static int attribute(cudaDeviceAttr which) {
    int value = 0;
    ensure(cudaDeviceGetAttribute(&value, which, 0), "reading an attribute");
    return value;
  }
};

TEST_F(DeviceLimitsTest, AreThoseOfTheCard) {
  const DeviceLimits limits = device_limits();
  EXPECT_EQ(limits.sm_count, attribute(cudaDevAttrMultiProcessorCount));
  EXPECT_EQ(limits.shared_bytes_per_block, attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin));
}

TEST_F(DeviceLimitsTest, AnEarlierCapabilityHasTheSharedMemoryOfItsSmallestCards) {
  const DeviceLimits limits = device_limits(kAmpere);
  EXPECT_EQ(limits.capability, kAmpere);
  EXPECT_EQ(limits.sm_count, device_limits().sm_count);
  EXPECT_EQ(limits.shared_bytes_per_block, 99 << 10);
}

TEST(DeviceLimits, AnUnknownCapabilityIsRefused) {
  EXPECT_THAT(test::error_of([] { device_limits(75); }), test::HasSubstr("not 75"));
}

}  // namespace
}  // namespace weft::cuda
