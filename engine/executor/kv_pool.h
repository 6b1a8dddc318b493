// The memory of a rank's paged KV cache.
#pragma once

#include <span>
#include <vector>

#include "weft/engine/backend/device.h"
#include "weft/engine/executor/options.h"

namespace weft {

struct KvShape {
  int layers = 0;
  HeadMap heads;
  DType dtype = DType::kBF16;

  // Keys and values of all layers. 0 on a rank without heads.
  std::size_t block_bytes() const {
    return std::size_t{2} * layers * heads.kv_heads * kKvBlockTokens * heads.head_size *
           size_of(dtype);
  }
};

// What the budget leaves for the cache, with all else allocated.
std::size_t kv_bytes_within(const KvBudget& budget, DeviceKind kind, const MemoryUse& memory);

class KvPool {
 public:
  KvPool(Device& device, const KvShape& shape, int blocks);

  std::span<const KvCache> layers() const { return layers_; }

 private:
  Buffer memory_;
  std::vector<KvCache> layers_;
};

}  // namespace weft
