#include <cstdint>

#include "weft/kernels/cuda/link_stand_in.h"

namespace weft::cuda {
namespace {

// More than half of an SM's shared memory, so that each block holds an SM of its own and no block
// of a large GEMM fits beside it.
constexpr int kThreads = 512;
constexpr int kSharedBytes = 120 << 10;
constexpr int kLoadsInFlight = 8;

__device__ std::uint64_t nanoseconds() {
  std::uint64_t now = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

template <typename Word>
__global__ void __launch_bounds__(kThreads)
    stand_in(const Word* from, unsigned from_words, Word* to, unsigned to_words,
             std::uint64_t duration_ns) {
  const std::uint64_t start = nanoseconds();
  const unsigned stride = gridDim.x * kThreads;
  for (unsigned first = blockIdx.x * kThreads + threadIdx.x; first < to_words;
       first += kLoadsInFlight * stride) {
    Word words[kLoadsInFlight];
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) words[i] = from[(first + i * stride) % from_words];
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) {
      if (first + i * stride < to_words) to[first + i * stride] = words[i];
    }
  }
  while (nanoseconds() - start < duration_ns) __nanosleep(100);
}

template <typename Word>
void launch_words(const LinkStandIn& op, cudaStream_t stream) {
  constexpr std::string_view kWhat = "launching the modelled link";
  ensure(cudaFuncSetAttribute(stand_in<Word>, cudaFuncAttributeMaxDynamicSharedMemorySize,
                              kSharedBytes),
         kWhat);
  // Unlike the operators, and like NCCL, it does not start under the end of the kernel before it.
  cudaLaunchAttribute cluster{.id = cudaLaunchAttributeClusterDimension};
  cluster.val.clusterDim = {static_cast<unsigned>(op.cluster_size), 1, 1};
  const cudaLaunchConfig_t config{dim3(op.sms), kThreads, kSharedBytes, stream, &cluster, 1};
  ensure(cudaLaunchKernelEx(&config, stand_in<Word>, reinterpret_cast<const Word*>(op.from),
                            op.from_bytes / sizeof(Word), reinterpret_cast<Word*>(op.to),
                            op.to_bytes / sizeof(Word), op.seconds * 1e9),
         kWhat);
}

}  // namespace

void run(const LinkStandIn& op, cudaStream_t stream) {
  const std::uintptr_t bits = reinterpret_cast<std::uintptr_t>(op.from) | op.from_bytes |
                              reinterpret_cast<std::uintptr_t>(op.to) | op.to_bytes;
  bits % sizeof(uint4) == 0 ? launch_words<uint4>(op, stream) : launch_words<char>(op, stream);
}

}  // namespace weft::cuda
