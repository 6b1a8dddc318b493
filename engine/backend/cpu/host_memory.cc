#include "weft/engine/backend/cpu/host_memory.h"

#include <fmt/core.h>
#include <sys/mman.h>

#include <cstdlib>
#include <stdexcept>

#include "weft/engine/backend/device.h"

namespace weft::cpu {
namespace {

constexpr std::size_t kHugePageBytes = 2 << 20;
constexpr std::size_t kSlabBytes = 16 * kHugePageBytes;

std::shared_ptr<std::byte> allocate_huge(std::size_t bytes) {
  std::shared_ptr<std::byte> memory = allocate_aligned(bytes, kHugePageBytes);
  // Only advice: a kernel that refuses it gives small pages.
  madvise(memory.get(), bytes, MADV_HUGEPAGE);
  return memory;
}

}  // namespace

std::shared_ptr<std::byte> allocate_aligned(std::size_t bytes, std::size_t alignment) {
  void* memory = nullptr;
  if (posix_memalign(&memory, alignment, bytes) != 0) {
    throw std::runtime_error(fmt::format("out of memory while allocating {} MiB", bytes >> 20));
  }
  return {static_cast<std::byte*>(memory), [](std::byte* owned) { std::free(owned); }};
}

std::shared_ptr<std::byte> HugePages::allocate(std::size_t bytes) {
  if (bytes > kSlabBytes / 4) return allocate_huge(bytes);
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<std::byte> slab = slab_.lock();
  if (!slab || used_bytes_ + bytes > kSlabBytes) {
    slab_ = slab = allocate_huge(kSlabBytes);
    used_bytes_ = 0;
  }
  std::byte* first = slab.get() + used_bytes_;
  used_bytes_ += (bytes + kBufferAlignment - 1) / kBufferAlignment * kBufferAlignment;
  return {slab, first};
}

}  // namespace weft::cpu
