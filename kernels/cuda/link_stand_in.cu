#include <algorithm>
#include <cstdint>

#include "weft/kernels/cuda/clock.cuh"
#include "weft/kernels/cuda/link_stand_in.h"
#include "weft/kernels/cuda/warp.h"

namespace weft::cuda {
namespace {

// More than half of an SM's shared memory, so that each block holds an SM of its own and no block
// of a large GEMM fits beside it.
constexpr int kThreads = 512;
constexpr int kSharedBytes = 120 << 10;
constexpr int kLoadsInFlight = 8;
constexpr unsigned kWordsPerTile = kLoadsInFlight * kWarpSize;

// Two outputs with their scales, from each of 16 ranks. More take further launches.
constexpr std::size_t kCopiesPerLaunch = 64;

struct Copies {
  LinkStandIn::Copy list[kCopiesPerLaunch];
  unsigned count;
};

// Warps take the tiles of all copies in turn, so that short copies run side by side. Returns this
// warp's first tile of the next copy.
template <typename Word>
__device__ unsigned copy_tiles(const LinkStandIn::Copy& copy, unsigned tile) {
  const auto* from = reinterpret_cast<const Word*>(copy.from);
  auto* to = reinterpret_cast<Word*>(copy.to);
  const unsigned from_words = copy.from_bytes / sizeof(Word);
  const unsigned to_words = copy.to_bytes / sizeof(Word);
  const unsigned tiles = (to_words + kWordsPerTile - 1) / kWordsPerTile;
  for (; tile < tiles; tile += gridDim.x * kThreads / kWarpSize) {
    const unsigned first = tile * kWordsPerTile + threadIdx.x % kWarpSize;
    Word words[kLoadsInFlight];
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) words[i] = from[(first + i * kWarpSize) % from_words];
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) {
      if (first + i * kWarpSize < to_words) to[first + i * kWarpSize] = words[i];
    }
  }
  return tile - tiles;
}

__global__ void __launch_bounds__(kThreads)
    stand_in(const __grid_constant__ Copies copies, std::uint64_t duration_ns) {
  const std::uint64_t start = nanoseconds();
  unsigned tile = threadIdx.x / kWarpSize * gridDim.x + blockIdx.x;
  for (unsigned i = 0; i < copies.count; ++i) {
    const LinkStandIn::Copy& copy = copies.list[i];
    const std::uintptr_t bits = reinterpret_cast<std::uintptr_t>(copy.from) | copy.from_bytes |
                                reinterpret_cast<std::uintptr_t>(copy.to) | copy.to_bytes;
    tile = bits % sizeof(uint4) == 0 ? copy_tiles<uint4>(copy, tile) : copy_tiles<char>(copy, tile);
  }
  while (nanoseconds() - start < duration_ns) __nanosleep(100);
}

}  // namespace

void run(const LinkStandIn& op, cudaStream_t stream, const DeviceLimits& limits) {
  constexpr std::string_view kWhat = "launching the modelled link";
  const unsigned shared_bytes = std::min(kSharedBytes, limits.shared_bytes_per_block);
  ensure(cudaFuncSetAttribute(stand_in, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes),
         kWhat);
  // Unlike the operators, and like NCCL, it does not start under the end of the kernel before it.
  cudaLaunchAttribute cluster{.id = cudaLaunchAttributeClusterDimension};
  cluster.val.clusterDim = {static_cast<unsigned>(op.cluster_size), 1, 1};
  const cudaLaunchConfig_t config{dim3(op.sms), kThreads, shared_bytes,
                                  stream,       &cluster, limits.is_hopper() ? 1U : 0U};
  for (std::size_t done = 0; done < op.copies.size(); done += kCopiesPerLaunch) {
    Copies copies{};
    copies.count = std::min(kCopiesPerLaunch, op.copies.size() - done);
    std::ranges::copy(op.copies.subspan(done, copies.count), copies.list);
    const double seconds = op.seconds * copies.count / op.copies.size();
    ensure(cudaLaunchKernelEx(&config, stand_in, copies, seconds * 1e9), kWhat);
  }
}

}  // namespace weft::cuda
