#include "weft/engine/backend/cuda/pinned_memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <thread>
#include <vector>

#include "weft/kernels/cuda/launcher.h"

namespace weft::cuda {
namespace {

constexpr std::string_view kPinning = "allocating pinned host memory";
constexpr std::size_t kLeastThreadBytes = 64 << 20;
constexpr std::size_t kMaxThreads = 8;

bool kernels_reach_registered_memory() {
  int device = 0;
  int reach = 0;
  ensure(cudaGetDevice(&device), kPinning);
  ensure(cudaDeviceGetAttribute(&reach, cudaDevAttrCanUseHostPointerForRegisteredMem, device),
         kPinning);
  return reach != 0;
}

void touch_pages(std::byte* memory, std::size_t bytes, std::size_t threads) {
  const std::size_t page = sysconf(_SC_PAGESIZE);
  std::vector<std::jthread> touchers;
  touchers.reserve(threads);
  for (std::size_t i = 0; i < threads; ++i) {
    touchers.emplace_back([=] {
      for (std::size_t at = bytes * i / threads; at < bytes * (i + 1) / threads; at += page) {
        memory[at] = std::byte{0};
      }
    });
  }
}

}  // namespace

// CUDA has the kernel clear small pages one after the other, which takes seconds for a swap space.
Buffer allocate_pinned(std::size_t bytes) {
  const std::size_t threads = std::min(bytes / kLeastThreadBytes, kMaxThreads);
  if (threads == 0 || !kernels_reach_registered_memory()) {
    void* memory = nullptr;
    ensure(cudaMallocHost(&memory, bytes), kPinning);
    return {static_cast<std::byte*>(memory), cudaFreeHost};
  }
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) {
    throw std::system_error(errno, std::generic_category(), std::string(kPinning));
  }
  Buffer mapped(static_cast<std::byte*>(memory), [bytes](std::byte* at) { munmap(at, bytes); });
  madvise(memory, bytes, MADV_HUGEPAGE);  // Only a wish.
  touch_pages(mapped.get(), bytes, threads);
  ensure(cudaHostRegister(memory, bytes, cudaHostRegisterMapped), kPinning);
  return {mapped.release(), [bytes](std::byte* at) {
            cudaHostUnregister(at);
            munmap(at, bytes);
          }};
}

}  // namespace weft::cuda
