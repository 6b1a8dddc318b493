#include "weft/engine/backend/cuda/cuda_peers.h"

#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <stdexcept>

#include "weft/engine/backend/cuda/cuda_stream.h"
#include "weft/engine/backend/mapped_peers.h"
#include "weft/kernels/cuda/peer.h"

namespace weft::cuda {
namespace {

// CUDA IPC shares whole blocks of this size, so nothing else may lie in the last one.
constexpr std::size_t kIpcBlockBytes = 2 << 20;

struct Address {
  char bus_id[32];
  cudaError_t exported;  // Only another process minds a failure.
  cudaIpcMemHandle_t memory;
};

// The server goes on without the group, so the error must not wait for the next launch to find it.
cudaError_t handled(cudaError_t status) {
  if (status != cudaSuccess) cudaGetLastError();
  return status;
}

[[noreturn]] void refuse(const PeerHandle& peer, std::string_view cause) {
  throw std::runtime_error(fmt::format("connecting to rank {}: {}", peer.options.rank, cause));
}

Address address_of(const PeerHandle& peer) {
  Address address{};
  if (peer.address.size() != sizeof(address)) refuse(peer, "it does not run on a GPU");
  std::memcpy(&address, peer.address.data(), sizeof(address));
  address.bus_id[sizeof(address.bus_id) - 1] = 0;
  return address;
}

int gpu_of(const PeerHandle& peer) {
  const Address address = address_of(peer);
  int gpu = 0;
  if (handled(cudaDeviceGetByPCIBusId(&gpu, address.bus_id)) != cudaSuccess) {
    refuse(peer, fmt::format("its GPU ({}) is hidden here; each rank must see all of the group's",
                             address.bus_id));
  }
  return gpu;
}

bool link_has(cudaDeviceP2PAttr attribute, int from, int to) {
  int value = 0;
  return from == to ||
         (handled(cudaDeviceGetP2PAttribute(&value, attribute, from, to)) == cudaSuccess &&
          value != 0);
}

int sm_count_of(int gpu) {
  int count = 0;
  ensure(cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, gpu), "counting SMs");
  return count;
}

class CudaPeer final : public MappedPeers {
 public:
  CudaPeer(Device& device, const PeerOptions& options)
      : MappedPeers(device, options,
                    device.allocate((memory_bytes(options) / kIpcBlockBytes + 1) * kIpcBlockBytes)),
        host_failure_(device.allocate_host(sizeof(unsigned))) {
    static_assert(sizeof(PeerSignals) <= kSignalBytes && kMaxRanks == kMaxPeers);
    constexpr std::string_view kWhat = "preparing the peer all-reduce";
    *host_failure() = 0;
    load_peer_kernels();
    ensure(cudaMemsetAsync(own_memory(), 0, kSignalBytes, cudaStreamPerThread), kWhat);
    ensure(cudaStreamSynchronize(cudaStreamPerThread), kWhat);
    ensure(cudaGetDevice(&gpu_), kWhat);
    ensure(cudaDeviceGetPCIBusId(address_.bus_id, sizeof(address_.bus_id), gpu_), kWhat);
    address_.exported = handled(cudaIpcGetMemHandle(&address_.memory, own_memory()));
  }

 private:
  std::string address() const override {
    return {reinterpret_cast<const char*>(&address_), sizeof(address_)};
  }

  PeerLink survey(std::span<const PeerHandle> ranks) override {
    std::vector<int> gpus(ranks.size());
    std::ranges::transform(ranks, gpus.begin(), gpu_of);
    PeerLink link = PeerLink::kNvLink;
    max_blocks_ = kMaxPeerBlocks;
    for (const PeerHandle& peer : ranks) {
      const int gpu = gpus[peer.options.rank];
      for (const int other : gpus) {
        if (!link_has(cudaDevP2PAttrAccessSupported, other, gpu)) {
          refuse(peer, fmt::format("GPU {} has no peer access to its GPU {}", other, gpu));
        }
        if (!link_has(cudaDevP2PAttrNativeAtomicSupported, other, gpu)) link = PeerLink::kPcie;
      }
      // Half of a card stays free, for the kernels that a waiting rank waits for.
      const int sharers = std::ranges::count(gpus, gpu);
      max_blocks_ = std::min(max_blocks_, sm_count_of(gpu) / (2 * sharers));
      if (gpu != gpu_) enable_access(peer, gpu);
    }
    return link;
  }

  static void enable_access(const PeerHandle& peer, int gpu) {
    const cudaError_t status = handled(cudaDeviceEnablePeerAccess(gpu, 0));
    if (status == cudaSuccess || status == cudaErrorPeerAccessAlreadyEnabled) return;
    refuse(peer, fmt::format("cannot enable peer access: {}", cudaGetErrorString(status)));
  }

  PeerMemory map(const PeerHandle& peer) override {
    const Address address = address_of(peer);
    void* memory = nullptr;
    cudaError_t status = address.exported;
    if (status == cudaSuccess) {
      status =
          handled(cudaIpcOpenMemHandle(&memory, address.memory, cudaIpcMemLazyEnablePeerAccess));
    }
    if (status != cudaSuccess) {
      refuse(peer, fmt::format("CUDA IPC is unavailable ({}); workers in containers must share the "
                               "IPC and PID namespaces",
                               cudaGetErrorString(status)));
    }
    return {static_cast<std::byte*>(memory),
            [](std::byte* mapped) { handled(cudaIpcCloseMemHandle(mapped)); }};
  }

  void enqueue(const Piece& piece, Stream& stream) override {
    PeerExchange exchange{.rank = options().rank,
                          .size = options().size,
                          .staging = own_memory() + kStagingOffset,
                          .sums = own_memory() + kSumsOffset,
                          .staged = piece.staged,
                          .two_shots = piece.shots == Shots::kTwo,
                          .patience = piece.patience,
                          .host_failure = host_failure()};
    for (int rank = 0; rank < exchange.size; ++rank) exchange.memory[rank] = memory_of(rank);

    const auto& on = static_cast<CudaStream&>(stream);
    PeerLaunch launch{on.handle(), on.limits(), max_blocks_, on.role() == StreamRole::kCollective};
    if (launch.beside_compute && options().max_sms > 0) {
      launch.max_blocks = std::min(launch.max_blocks, options().max_sms);
    }
    if (const auto* out = std::get_if<Matrix>(&piece.then)) {
      reduce_among_peers(piece.in, *out, exchange, launch);
    } else {
      reduce_among_peers(std::get<AddNorm>(piece.then), exchange, launch);
    }
  }

  std::optional<int> missing_rank() const override {
    const int failure = std::atomic_ref(*host_failure()).load();
    return failure == 0 ? std::nullopt : std::optional(failure - 1);
  }

  unsigned* host_failure() const { return reinterpret_cast<unsigned*>(host_failure_.get()); }

  Buffer host_failure_;
  int gpu_ = 0;
  Address address_{};
  int max_blocks_ = 0;
};

}  // namespace

std::unique_ptr<PeerGroup> make_cuda_peer(Device& device, const PeerOptions& options) {
  return std::make_unique<CudaPeer>(device, options);
}

}  // namespace weft::cuda
