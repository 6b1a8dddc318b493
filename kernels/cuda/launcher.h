// What operators need in order to launch on one CUDA stream.
#pragma once

#include <cublasLt.h>
#include <cuda_runtime_api.h>

#include <cstddef>
#include <memory>
#include <span>
#include <string_view>

namespace weft::cuda {

// Throws std::runtime_error naming `what` and the cause.
void ensure(cudaError_t status, std::string_view what);
void ensure(cublasStatus_t status, std::string_view what);

// Owns a handle of a C library: Owned<cudaEvent_t, cudaEventDestroy>.
template <auto kDestroy>
struct Destroyer {
  void operator()(auto* handle) const { kDestroy(handle); }
};
template <typename Handle, auto kDestroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<kDestroy>>;

// Compute capabilities, times ten.
inline constexpr int kAmpere = 80;
inline constexpr int kAda = 89;
inline constexpr int kHopper = 90;

struct DeviceLimits {
  int sm_count = 0;
  int shared_bytes_per_block = 0;
  int capability = kHopper;  // One of the three above: whose instructions the kernels may use.
  // Whether a row must get the same arithmetic in every launch, whatever the other rows are.
  bool batch_invariant = false;

  // A budget of 0 is all.
  constexpr int sms_within(int budget) const {
    return budget > 0 && budget < sm_count ? budget : sm_count;
  }
  constexpr bool has_fp8() const { return capability >= kAda; }
  // Clusters, wgmma and programmatic dependent launch.
  constexpr bool is_hopper() const { return capability == kHopper; }
};

// Of the current device, and of the code that this program has for it. An earlier capability has a
// newer card take the paths of that one, within the shared memory of its smallest cards.
DeviceLimits device_limits(int most_capability = kHopper);

class Launcher {
 public:
  static constexpr std::size_t kScratchBytes = std::size_t{64} << 20;
  static constexpr std::size_t kCounters = 1 << 16;

  // For a stream of the current device.
  explicit Launcher(cudaStream_t stream, const DeviceLimits& limits = device_limits());

  cudaStream_t stream() const { return stream_; }
  const DeviceLimits& limits() const { return limits_; }
  cublasLtHandle_t blas() const { return blas_.get(); }
  // Device memory that an operator may use while it runs.
  std::span<std::byte> scratch() const {
    return {static_cast<std::byte*>(scratch_.get()), kScratchBytes};
  }
  // Device counters for blocks that meet. They are 0 between operators: who raises one resets it.
  std::span<int> counters() const { return {static_cast<int*>(counters_.get()), kCounters}; }

 private:
  cudaStream_t stream_;
  DeviceLimits limits_;
  Owned<cublasLtHandle_t, cublasLtDestroy> blas_;
  Owned<void*, cudaFree> scratch_;
  Owned<void*, cudaFree> counters_;
};

}  // namespace weft::cuda
