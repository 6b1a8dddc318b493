// The memory behind the CPU backend's buffers. Allocating throws when there is none left.
#pragma once

#include <cstddef>
#include <memory>
#include <mutex>

namespace weft::cpu {

std::shared_ptr<std::byte> allocate_aligned(std::size_t bytes, std::size_t alignment);

// Memory on transparent huge pages, where the system has them: a core streams weights from those
// about a sixth faster. Buffers of a few pages or less share a slab, which the last of them frees.
class HugePages {
 public:
  // Smaller buffers gain little, and on the heap a sanitizer sees their bounds.
  static constexpr std::size_t kLeastBytes = 128 << 10;

  std::shared_ptr<std::byte> allocate(std::size_t bytes);

 private:
  std::mutex mutex_;
  std::weak_ptr<std::byte> slab_;
  std::size_t used_bytes_ = 0;
};

}  // namespace weft::cpu
