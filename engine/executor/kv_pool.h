// The memory of a rank's paged KV cache.
#pragma once

#include <span>
#include <vector>

#include "weft/engine/backend/device.h"
#include "weft/engine/executor/options.h"

namespace weft {

struct KvScales;

struct KvShape {
  int layers = 0;
  HeadMap heads;
  DType dtype = DType::kBF16;

  // A block has a page of keys and one of values for each layer. They are empty on a rank without
  // heads.
  int pages() const { return 2 * layers; }
  int page_bytes() const {
    return heads.kv_heads * kKvBlockTokens * heads.head_size * size_of(dtype);
  }
  std::size_t block_bytes() const { return static_cast<std::size_t>(pages()) * page_bytes(); }
};

// What the budget leaves for the cache, with all else allocated.
std::size_t kv_bytes_within(const KvBudget& budget, DeviceKind kind, const MemoryUse& memory);
// The same for the swap space. So many ranks together get at most a quarter of the machine's or the
// container's memory.
std::size_t swap_bytes_within(const KvBudget& budget, int ranks);

class KvPool {
 public:
  // `scales` are by layer, and only FP8 uses them.
  KvPool(Device& device, const KvShape& shape, std::span<const KvScales> scales, int blocks);

  const KvShape& shape() const { return shape_; }
  std::span<const KvCache> layers() const { return layers_; }
  BlockPages block(int index) const {
    return {memory_.get() + std::int64_t{index} * shape_.page_bytes(), array_bytes_};
  }

 private:
  KvShape shape_;
  std::int64_t array_bytes_;  // One page of every block.
  Buffer memory_;
  std::vector<KvCache> layers_;
};

}  // namespace weft
