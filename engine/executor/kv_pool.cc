#include "weft/engine/executor/kv_pool.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "weft/engine/model/model.h"

namespace weft {

std::size_t kv_bytes_within(const KvBudget& budget, DeviceKind kind, const MemoryUse& memory) {
  constexpr std::size_t kCpuBytes = std::size_t{4} << 30;
  // An allowance for what a GPU rank holds outside its own buffers: its context, the kernels' code,
  // NCCL's buffers and the graphs.
  constexpr double kReserveBytes = 1.5 * (1 << 30);
  if (budget.bytes) return *budget.bytes;
  if (kind == DeviceKind::kCpu) return std::min(kCpuBytes, memory.total_bytes / 4);
  const double allowed =
      budget.gpu_memory_utilization * memory.total_bytes / budget.ranks_on_device -
      memory.allocated_bytes;
  const double free = static_cast<double>(memory.free_bytes) / budget.ranks_on_device;
  return static_cast<std::size_t>(std::max(std::min(allowed, free) - kReserveBytes, 0.0));
}

std::size_t swap_bytes_within(const KvBudget& budget, int ranks) {
  std::size_t host_bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  for (const char* file :
       {"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"}) {
    std::size_t limit = 0;
    if (std::ifstream(file) >> limit) host_bytes = std::min(host_bytes, limit);
  }
  return static_cast<std::size_t>(std::min(budget.swap_gib * (1 << 30), 0.25 * host_bytes / ranks));
}

KvPool::KvPool(Device& device, const KvShape& shape, std::span<const KvScales> scales, int blocks)
    : shape_(shape),
      array_bytes_(std::int64_t{blocks} * shape.page_bytes()),
      memory_(device.allocate(shape.block_bytes() * blocks)) {
  for (int layer = 0; layer < shape.layers; ++layer) {
    std::byte* keys = memory_.get() + 2 * layer * array_bytes_;
    const KvScales& used = scales[layer];
    layers_.push_back({keys, keys + array_bytes_, shape.dtype, blocks, used.keys, used.values});
  }
}

}  // namespace weft
