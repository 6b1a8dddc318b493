// One device as the engine sees it: memory, asynchronous streams, events and graphs. The CPU and
// CUDA backends give these the same meaning, so one engine runs on both.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>

#include "weft/engine/backend/communicator.h"
#include "weft/engine/backend/peer_group.h"
#include "weft/kernels/core/op.h"

namespace weft {

inline constexpr std::size_t kBufferAlignment = 256;

// Aligned memory of undefined content. It must outlive the work that uses it.
using Buffer = std::unique_ptr<std::byte[], std::function<void(std::byte*)>>;

// A point in a stream's work. Recording it again moves it, which does not affect earlier waits.
class Event {
 public:
  virtual ~Event() = default;
  // Blocks the calling thread until the point is reached. Throws if the work before it failed.
  virtual void synchronize() = 0;
  // Between two recorded events from Device::make_timed_event(), which it waits for.
  virtual double seconds_since(Event& earlier) = 0;
};

// A queue of work that runs in order, while the caller goes on.
class Stream {
 public:
  virtual ~Stream() = default;

  // Throws std::invalid_argument for bad arguments, and enqueues nothing then.
  void launch(const Op& op) {
    std::visit([](const auto& arguments) { check(arguments); }, op);
    enqueue(op);
  }
  // Between any two of device memory and memory from Device::allocate_host.
  virtual void copy(void* to, const void* from, std::size_t bytes) = 0;
  virtual void record(Event& event) = 0;
  // Holds back later work until the event's point is reached. An unrecorded event holds nothing.
  virtual void wait(Event& event) = 0;
  virtual void synchronize() = 0;

 private:
  virtual void enqueue(const Op& op) = 0;
};

// Captured work that can be enqueued again, with the same arguments, at the cost of one launch.
class Graph {
 public:
  virtual ~Graph() = default;
  virtual void replay() = 0;
};

enum class DeviceKind : std::uint8_t { kCpu, kCuda };
enum class StreamRole : std::uint8_t { kCompute, kCollective };

struct DeviceInfo {
  DeviceKind kind = DeviceKind::kCpu;
  std::string name;            // For people, such as "NVIDIA H100 80GB HBM3".
  std::string uuid;            // Equal for ranks that share a GPU; empty on the CPU.
  int sm_count = 0;            // 0 on the CPU.
  bool multiplies_fp8 = true;  // If not, a Gemm refuses FP8 operands; a PackedGemm takes any.
};

struct MemoryUse {
  std::size_t total_bytes = 0;
  std::size_t free_bytes = 0;
  std::size_t allocated_bytes = 0;  // Through this Device.
};

// Must outlive all that it makes.
class Device {
 public:
  virtual ~Device() = default;

  virtual const DeviceInfo& info() const = 0;
  virtual MemoryUse memory() const = 0;

  virtual Buffer allocate(std::size_t bytes) = 0;
  // Host memory that streams can copy from and to without blocking the caller.
  virtual Buffer allocate_host(std::size_t bytes) = 0;

  // On the streams that it makes from now on, no operator's result for a row depends on the other
  // rows or on how they are cut, and all-reduce and reduce-scatter add in rank order. That is
  // always so on the CPU. It costs a GPU time, most of all with few rows.
  virtual void make_batch_invariant() = 0;

  virtual std::unique_ptr<Stream> make_stream(StreamRole role) = 0;
  virtual std::unique_ptr<Event> make_event() = 0;
  virtual std::unique_ptr<Event> make_timed_event() = 0;
  // Captures what `body` enqueues on `stream`, and on streams that fork from it and join it again
  // through events. Nothing runs until the graph is replayed, on that stream. `body` may be kept.
  virtual std::unique_ptr<Graph> capture(Stream& stream, std::function<void()> body) = 0;

  // Called on rank 0; the opaque result must reach every rank's join().
  virtual std::string new_group_id() = 0;
  // Blocks until all ranks have joined.
  std::unique_ptr<Communicator> join(const GroupOptions& options);
  // This rank's part of the group, which still has to connect unless it is the only one.
  std::unique_ptr<PeerGroup> make_peer_group(const PeerOptions& options);

 private:
  virtual std::unique_ptr<Communicator> join_peers(const GroupOptions& options) = 0;
  virtual std::unique_ptr<PeerGroup> make_unconnected_peer(const PeerOptions& options) = 0;
};

}  // namespace weft
