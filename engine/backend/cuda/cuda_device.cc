#include "weft/engine/backend/cuda/cuda_device.h"

#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <stdexcept>

#include "weft/engine/backend/cuda/cuda_peers.h"
#include "weft/engine/backend/cuda/cuda_stream.h"
#include "weft/engine/backend/cuda/modelled_group.h"
#include "weft/engine/backend/cuda/nccl_group.h"
#include "weft/engine/backend/cuda/pinned_memory.h"

namespace weft::cuda {
namespace {

DeviceLimits open_gpu(int index, int max_capability) {
  int count = 0;
  ensure(cudaGetDeviceCount(&count), "looking for GPUs");
  if (index < 0 || index >= count) {
    throw std::invalid_argument(
        fmt::format("there is no GPU {}: this machine shows {}\n  try fewer ranks, or --gpus 0,0 "
                    "to share a card",
                    index, count));
  }
  ensure(cudaSetDevice(index), "opening the GPU");
  return device_limits(max_capability);
}

std::string uuid_of(const cudaDeviceProp& gpu) {
  std::string uuid;
  for (const char byte : gpu.uuid.bytes) {
    uuid += fmt::format("{:02x}", static_cast<unsigned char>(byte));
  }
  return uuid;
}

// The name tells if the card runs another's kernels, and so do the status and the tuning's key.
DeviceInfo describe_gpu(int index, const DeviceLimits& limits) {
  cudaDeviceProp gpu{};
  ensure(cudaGetDeviceProperties(&gpu, index), "reading the GPU's properties");
  DeviceInfo info{.kind = DeviceKind::kCuda,
                  .name = gpu.name,
                  .uuid = uuid_of(gpu),
                  .sm_count = limits.sm_count,
                  .multiplies_fp8 = limits.has_fp8()};
  if (const int own = 10 * gpu.major + gpu.minor; own >= kAda && own != limits.capability) {
    info.name +=
        fmt::format(" as compute capability {}.{}", limits.capability / 10, limits.capability % 10);
  }
  return info;
}

class CudaDevice final : public Device {
 public:
  CudaDevice(int index, int max_capability)
      : index_(index),
        limits_(open_gpu(index, max_capability)),
        info_(describe_gpu(index, limits_)) {}

  const DeviceInfo& info() const override { return info_; }

  MemoryUse memory() const override {
    MemoryUse use{.allocated_bytes = *allocated_};
    ensure(cudaMemGetInfo(&use.free_bytes, &use.total_bytes), "reading free memory");
    return use;
  }

  Buffer allocate(std::size_t bytes) override {
    void* memory = nullptr;
    // An empty buffer gets an address too, since null marks an absent operand.
    const cudaError_t status = cudaMalloc(&memory, std::max<std::size_t>(bytes, 1));
    if (status == cudaErrorMemoryAllocation) {
      throw std::runtime_error(
          fmt::format("GPU {} is out of memory: {} MiB more are needed and {} MiB are free\n"
                      "  try more ranks, --quantization int8 or a smaller --max-num-batched-tokens",
                      index_, bytes >> 20, this->memory().free_bytes >> 20));
    }
    ensure(status, "allocating memory");
    *allocated_ += bytes;
    return {static_cast<std::byte*>(memory), [allocated = allocated_, bytes](std::byte* owned) {
              cudaFree(owned);
              *allocated -= bytes;
            }};
  }

  Buffer allocate_host(std::size_t bytes) override { return allocate_pinned(bytes); }

  void make_batch_invariant() override { limits_.batch_invariant = true; }

  std::unique_ptr<Stream> make_stream(StreamRole role) override {
    return std::make_unique<CudaStream>(role, limits_);
  }

  std::unique_ptr<Event> make_event() override {
    return std::make_unique<CudaEvent>(index_, cudaEventDisableTiming | cudaEventBlockingSync);
  }

  std::unique_ptr<Event> make_timed_event() override {
    return std::make_unique<CudaEvent>(index_, cudaEventDefault);
  }

  std::unique_ptr<Graph> capture(Stream& stream, std::function<void()> body) override {
    return static_cast<CudaStream&>(stream).capture(body);
  }

  std::string new_group_id() override { return new_nccl_id(); }

 private:
  std::unique_ptr<Communicator> join_peers(const GroupOptions& options) override {
    if (options.modelled_link_bytes_per_second > 0) return make_modelled_group(options);
    return join_nccl_group(options, limits_);
  }

  std::unique_ptr<PeerGroup> make_unconnected_peer(const PeerOptions& options) override {
    return make_cuda_peer(*this, options);
  }

  int index_;
  DeviceLimits limits_;
  DeviceInfo info_;
  // Another rank of this process may be the last owner of a peer group's memory.
  std::shared_ptr<std::atomic_size_t> allocated_ = std::make_shared<std::atomic_size_t>();
};

}  // namespace
}  // namespace weft::cuda

std::string weft::describe_cuda() {
  const auto dotted = [](int code) { return fmt::format("{}.{}", code / 1000, code % 1000 / 10); };
  int driver = 0;
  cudaDriverGetVersion(&driver);
  if (driver == 0) {
    throw std::runtime_error(
        "there is no NVIDIA driver\n  install one, and start a container with --gpus all");
  }
  if (driver / 1000 < CUDART_VERSION / 1000) {
    throw std::runtime_error(
        fmt::format("the driver is for CUDA {}, and this build needs {}\n  install a newer driver",
                    dotted(driver), dotted(CUDART_VERSION)));
  }
  int count = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess) {
    throw std::runtime_error(fmt::format(
        "{}\n  look at nvidia-smi and CUDA_VISIBLE_DEVICES; after a new driver, reboot; with "
        "NVSwitch, start the fabric manager",
        cudaGetErrorString(status)));
  }
  return fmt::format("for CUDA {}, with runtime {} and NCCL {}", dotted(driver),
                     dotted(CUDART_VERSION), cuda::nccl_version());
}

int weft::cuda_device_count() {
  int count = 0;
  return cudaGetDeviceCount(&count) == cudaSuccess ? count : 0;
}

int weft::cuda_device_index(const std::string& uuid) {
  for (int index = 0; index < cuda_device_count(); ++index) {
    cudaDeviceProp gpu{};
    if (cudaGetDeviceProperties(&gpu, index) != cudaSuccess) continue;
    if (cuda::uuid_of(gpu) == uuid) return index;
  }
  throw std::runtime_error(fmt::format("the driver no longer lists the GPU {}", uuid));
}

std::unique_ptr<weft::Device> weft::make_cuda_device(int index, std::optional<int> max_capability) {
  return std::make_unique<cuda::CudaDevice>(index, max_capability.value_or(cuda::kHopper));
}
