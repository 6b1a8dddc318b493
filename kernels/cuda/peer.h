// The peer all-reduce's kernels, each of which runs one piece from its first barrier to its result.
#pragma once

#include <array>
#include <chrono>
#include <cstddef>

#include "weft/kernels/core/norm.h"
#include "weft/kernels/cuda/launcher.h"

namespace weft::cuda {

inline constexpr int kMaxPeers = 8;
inline constexpr int kMaxPeerBlocks = 64;

// At the start of each rank's memory, and zero at first. Others write it and its owner polls it.
struct PeerSignals {
  unsigned phases[kMaxPeerBlocks][kMaxPeers];  // How far that block of that rank has come.
  unsigned failure;                            // 0, or one more than the missing rank.
};

// All ranks must agree on everything but the addresses, the rank and the patience.
struct PeerExchange {
  std::array<std::byte*, kMaxPeers> memory{};  // By rank, padded to a multiple of 16 bytes.
  int rank = 0;
  int size = 0;
  // In this rank's memory: two areas that each hold the input.
  std::byte* staging = nullptr;
  std::byte* sums = nullptr;
  bool staged = false;  // Otherwise the input lies in this rank's memory too.
  bool two_shots = false;
  std::chrono::nanoseconds patience{};
  unsigned* host_failure = nullptr;  // Gets the signal once a kernel of this rank has seen it.
};

struct PeerLaunch {
  cudaStream_t stream = nullptr;
  DeviceLimits limits;
  // Blocks wait for each other, so the GPU must hold this many at once, each on an SM of its own.
  int max_blocks = 0;
  // Beside a GEMM the blocks come in clusters of two (on Hopper), and none starts before its work
  // can.
  bool beside_compute = false;
};

// Loading a kernel at its first launch could wait for a running one, which waits for this rank.
void load_peer_kernels();

// out = the sum of `in`, where both are one row of any length and alignment.
void reduce_among_peers(const Matrix& in, const Matrix& out, const PeerExchange& exchange,
                        const PeerLaunch& launch);
void reduce_among_peers(const AddNorm& op, const PeerExchange& exchange, const PeerLaunch& launch);

}  // namespace weft::cuda
