#include "weft/engine/backend/cuda/cuda_stream.h"

#include "weft/kernels/cuda/ops.h"

namespace weft::cuda {
namespace {

// A collective's blocks must get the first SMs that come free, or all ranks wait for this one.
cudaStream_t create_stream(StreamRole role) {
  int lowest = 0;
  int highest = 0;
  ensure(cudaDeviceGetStreamPriorityRange(&lowest, &highest), "reading stream priorities");
  cudaStream_t stream = nullptr;
  ensure(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking,
                                      role == StreamRole::kCollective ? highest : lowest),
         "creating a stream");
  return stream;
}

class CudaGraph final : public Graph {
 public:
  CudaGraph(cudaGraph_t graph, cudaStream_t stream) : stream_(stream) {
    cudaGraphExec_t executable = nullptr;
    ensure(cudaGraphInstantiate(&executable, graph, cudaGraphInstantiateFlagUseNodePriority),
           "instantiating a graph");
    executable_.reset(executable);
    ensure(cudaGraphUpload(executable, stream), "uploading a graph");
  }

  void replay() override {
    ensure(cudaGraphLaunch(executable_.get(), stream_), "replaying a graph");
  }

 private:
  cudaStream_t stream_;
  Owned<cudaGraphExec_t, cudaGraphExecDestroy> executable_;
};

}  // namespace

CudaEvent::CudaEvent(int device_index, unsigned flags) : device_index_(device_index) {
  cudaEvent_t event = nullptr;
  ensure(cudaEventCreateWithFlags(&event, flags), "creating an event");
  event_.reset(event);
}

void CudaEvent::synchronize() {
  // Any thread may wait, and one that has not chosen a GPU would open a context on GPU 0.
  ensure(cudaSetDevice(device_index_), "selecting the GPU");
  ensure(cudaEventSynchronize(handle()), "running queued work");
}

double CudaEvent::seconds_since(Event& earlier) {
  earlier.synchronize();
  synchronize();
  float milliseconds = 0;
  ensure(cudaEventElapsedTime(&milliseconds, static_cast<CudaEvent&>(earlier).handle(), handle()),
         "reading an event's time");
  return milliseconds / 1e3;
}

CudaStream::CudaStream(StreamRole role, const DeviceLimits& limits)
    : role_(role), stream_(create_stream(role)), launcher_(handle(), limits) {}

std::unique_ptr<Graph> CudaStream::capture(const std::function<void()>& body) const {
  // Thread-local, because NCCL's own threads make calls that a global capture forbids.
  ensure(cudaStreamBeginCapture(handle(), cudaStreamCaptureModeThreadLocal), "starting a capture");
  cudaGraph_t graph = nullptr;
  try {
    body();
  } catch (...) {
    if (cudaStreamEndCapture(handle(), &graph) == cudaSuccess) cudaGraphDestroy(graph);
    throw;
  }
  ensure(cudaStreamEndCapture(handle(), &graph), "capturing a graph");
  const Owned<cudaGraph_t, cudaGraphDestroy> captured(graph);
  return std::make_unique<CudaGraph>(graph, handle());
}

void CudaStream::enqueue(const Op& op) {
  std::visit([this](const auto& arguments) { run(arguments, launcher_); }, op);
}

void CudaStream::copy(void* to, const void* from, std::size_t bytes) {
  if (bytes > 0) ensure(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, handle()), "copying");
}

void CudaStream::record(Event& event) {
  ensure(cudaEventRecord(static_cast<CudaEvent&>(event).handle(), handle()), "recording an event");
}

void CudaStream::wait(Event& event) {
  ensure(cudaStreamWaitEvent(handle(), static_cast<CudaEvent&>(event).handle()),
         "waiting for an event");
}

void CudaStream::synchronize() {
  ensure(cudaStreamSynchronize(handle()), "running queued work");
}

}  // namespace weft::cuda
