// Streams, events and graphs on a GPU.
#pragma once

#include "weft/engine/backend/device.h"
#include "weft/kernels/cuda/launcher.h"

namespace weft::cuda {

class CudaEvent final : public Event {
 public:
  // `flags` are those of cudaEventCreateWithFlags.
  CudaEvent(int device_index, unsigned flags);

  cudaEvent_t handle() const { return event_.get(); }
  void synchronize() override;
  double seconds_since(Event& earlier) override;

 private:
  int device_index_;
  Owned<cudaEvent_t, cudaEventDestroy> event_;
};

class CudaStream final : public Stream {
 public:
  CudaStream(StreamRole role, const DeviceLimits& limits);

  cudaStream_t handle() const { return stream_.get(); }
  StreamRole role() const { return role_; }
  const Launcher& launcher() const { return launcher_; }
  const DeviceLimits& limits() const { return launcher_.limits(); }
  std::unique_ptr<Graph> capture(const std::function<void()>& body) const;

  void copy(void* to, const void* from, std::size_t bytes) override;
  void record(Event& event) override;
  void wait(Event& event) override;
  void synchronize() override;

 private:
  void enqueue(const Op& op) override;

  StreamRole role_;
  Owned<cudaStream_t, cudaStreamDestroy> stream_;
  Launcher launcher_;
};

}  // namespace weft::cuda
