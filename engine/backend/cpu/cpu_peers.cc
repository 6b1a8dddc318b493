#include "weft/engine/backend/cpu/cpu_peers.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <utility>

#include "weft/engine/backend/cpu/cpu_stream.h"
#include "weft/engine/backend/cpu/ordered_sum.h"
#include "weft/engine/backend/cpu/shared_barrier.h"
#include "weft/engine/backend/cpu/shared_memory.h"
#include "weft/engine/backend/mapped_peers.h"

namespace weft::cpu {
namespace {

// All ranks use rank 0's.
struct Signals {
  SharedBarrier barrier;
  std::array<std::atomic<std::uint32_t>, MappedPeers::kMaxRanks> rounds;  // Each rank's last.
  std::atomic<int> failure;  // 0, or one more than the missing rank.
};

PeerMemory map_file(const std::string& address, std::size_t bytes) {
  const auto mapping = std::make_shared<SharedMapping>(address, bytes);
  return {mapping, mapping->data()};
}

class CpuPeer final : public MappedPeers {
 public:
  CpuPeer(Device& device, const PeerOptions& options, std::unique_ptr<SharedFile> file)
      : MappedPeers(device, options, map_file(file->address(), memory_bytes(options))),
        file_(std::move(file)) {
    static_assert(sizeof(Signals) <= kSignalBytes);
  }

 private:
  std::string address() const override { return file_->address(); }

  // So that the CPU makes the choices that GPUs would.
  PeerLink survey(std::span<const PeerHandle> /*ranks*/) override { return PeerLink::kNvLink; }

  PeerMemory map(const PeerHandle& peer) override {
    return map_file(peer.address, memory_bytes(options()));
  }

  void enqueue(const Piece& piece, Stream& stream) override {
    static_cast<CpuStream&>(stream).submit([this, piece] { exchange(piece); });
    const Matrix sums = area(kSumsOffset, piece.in);
    if (const auto* out = std::get_if<Matrix>(&piece.then)) {
      stream.copy(out->data, sums.data, sums.bytes());
    } else {
      AddNorm op = std::get<AddNorm>(piece.then);
      op.branch = sums;
      stream.launch(op);
    }
  }

  std::optional<int> missing_rank() const override {
    const int failure = failure_;
    return failure == 0 ? std::nullopt : std::optional(failure - 1);
  }

  void exchange(const Piece& piece) {
    if (failure_ != 0) return;
    const Matrix in = piece.staged ? area(kStagingOffset, piece.in) : piece.in;
    for (int row = 0; piece.staged && row < in.rows; ++row) {
      std::memcpy(in.row(row), piece.in.row(row), in.row_bytes());
    }
    if (!meet(piece.patience)) return;
    sum(in, piece.shots);
    meet(piece.patience);
  }

  void sum(const Matrix& in, Shots shots) const {
    const int ranks = options().size;
    const int rank = options().rank;
    const Range cols = shots == Shots::kOne
                           ? Range{0, in.cols}
                           : Range{in.cols * rank / ranks, in.cols * (rank + 1) / ranks};
    const Matrix sums = area(kSumsOffset, in);
    std::vector<Matrix> terms(ranks);
    for (int row = 0; row < in.rows; ++row) {
      const Matrix term = in.slice_rows({row, row + 1}).slice_cols(cols);
      const Matrix total = sums.slice_rows({row, row + 1}).slice_cols(cols);
      for (int peer = 0; peer < ranks; ++peer) terms[peer] = at(peer, term);
      sum_in_order(terms, total);
      for (int peer = 0; shots == Shots::kTwo && peer < ranks; ++peer) {
        if (peer != rank) std::memcpy(at(peer, total).data, total.data, total.bytes());
      }
    }
  }

  // Returns false once the group has failed.
  bool meet(std::chrono::milliseconds patience) {
    Signals& signals = *reinterpret_cast<Signals*>(memory_of(0));
    if (signals.failure == 0) {
      signals.rounds[options().rank] = ++round_;
      const auto deadline = SharedBarrier::Clock::now() + patience;
      if (!signals.barrier.arrive_and_wait(round_ * options().size, deadline)) blame(signals);
    }
    failure_ = signals.failure.load();
    return failure_ == 0;
  }

  // If none is behind, the last has just come and the barrier holds.
  void blame(Signals& signals) const {
    for (int rank = 0; rank < options().size; ++rank) {
      int none = 0;
      if (signals.rounds[rank] == round_ - 1) {
        signals.failure.compare_exchange_strong(none, rank + 1);
      }
    }
  }

  Matrix area(std::size_t offset, const Matrix& like) const {
    return Matrix::dense(own_memory() + offset, like.dtype, like.rows, like.cols);
  }

  // The same place in a peer's memory.
  Matrix at(int peer, Matrix own) const {
    own.data = memory_of(peer) + (own.row(0) - own_memory());
    return own;
  }

  std::unique_ptr<SharedFile> file_;
  std::uint32_t round_ = 0;
  std::atomic<int> failure_ = 0;  // The signal, as finished work saw it.
};

}  // namespace

std::unique_ptr<PeerGroup> make_cpu_peer(Device& device, const PeerOptions& options) {
  return std::make_unique<CpuPeer>(device, options, std::make_unique<SharedFile>());
}

}  // namespace weft::cpu
