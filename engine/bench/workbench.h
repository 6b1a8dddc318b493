// Makes random operands on a device, and times work on them.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "weft/engine/backend/device.h"

namespace weft::bench {

class Workbench;

// Enqueues one run of a kernel on the workbench's stream.
using Launch = std::function<void()>;

struct Workload {
  double flops = 0;
  DType operands = DType::kBF16;  // What those multiply.
  double bytes = 0;               // Each input read once, and each output written once.
  bool may_be_cached = false;
  std::function<Launch(Workbench&)> prepare;  // Each call makes operands of its own.
};

class Workbench {
 public:
  // `duration` is about how many seconds a workload is timed for.
  Workbench(Device& device, double duration);

  // Of one run among others in a graph, over copies of the operands that, if large, no cache
  // holds. It frees all operands afterwards.
  double seconds_of(const Workload& workload);

  Device& device() { return device_; }
  Stream& stream() { return *stream_; }
  Rows blank(RowFormat format, int rows, int cols);
  // Normally distributed, since a GPU multiplies zeros faster. So are their scales.
  Rows random(RowFormat format, int rows, int cols);
  void* random(DType dtype, std::size_t count);

  template <typename T>
  T* upload(const std::vector<T>& values) {
    return static_cast<T*>(upload(std::as_bytes(std::span(values))));
  }

 private:
  struct Slab {
    Buffer memory;
    std::size_t size = 0;
    std::size_t used = 0;
  };

  std::byte* take(std::size_t bytes);
  void* upload(std::span<const std::byte> bytes);
  void send(std::byte* to, std::span<const std::byte> bytes);
  void fill(void* to, DType dtype, std::size_t bytes);
  double time(const std::function<void()>& enqueue, int samples);

  Device& device_;
  double duration_;
  std::vector<float> draws_;
  std::map<DType, Buffer> typed_draws_;
  Buffer staging_;
  std::vector<Slab> slabs_;
  std::unique_ptr<Stream> stream_;  // After all memory, because it finishes its work as it ends.
};

}  // namespace weft::bench
