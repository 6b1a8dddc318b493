// Copying blocks of the KV cache, within the device or between it and the host.
#pragma once

#include <cstddef>
#include <cstdint>

namespace weft {

inline constexpr int kPageAlignment = 16;

// One block: a page of keys and a page of values for each layer, each on a multiple of
// kPageAlignment. In device memory, or in host memory that the device can reach.
struct BlockPages {
  std::byte* first = nullptr;
  std::int64_t stride_bytes = 0;

  constexpr std::byte* page(int index) const { return first + index * stride_bytes; }
};

// All at once, so no block that one copy writes may take part in another.
struct CopyBlocks {
  struct Copy {
    BlockPages from;
    BlockPages to;
  };

  const Copy* copies = nullptr;  // [count]
  int count = 0;
  int pages = 0;  // Of each block.
  int page_bytes = 0;
};

void check(const CopyBlocks& op);

}  // namespace weft
