// The part of a PeerGroup that is the same on every device: the layout of a rank's memory, the
// set-up, the checks, and the cutting of a reduction into pieces that the areas hold.
#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "weft/engine/backend/device.h"
#include "weft/engine/backend/peer_handle.h"
#include "weft/engine/backend/peer_rule.h"

namespace weft {

// A backend runs a piece in these steps:
//  1. If it is staged, each rank copies its input to its staging area.
//  2. A barrier. Past it all inputs are ready, and all ranks are done with their earlier sums.
//  3. In one shot each rank sums all inputs into its own sums area. In two it sums its share of
//     them into every rank's.
//  4. A barrier. Past it all sums are ready, and no input is read any more.
//  5. Each rank copies or normalizes its sums.
// A rank that gives up at a barrier tells all, and none waits or touches a peer's memory again.
class MappedPeers : public PeerGroup {
 public:
  static constexpr int kMaxRanks = 8;
  // About the most for which peer_beats_ring() holds.
  static constexpr std::size_t kAreaBytes = 4 << 20;

  std::span<std::byte> registered() const final;
  std::string handle() const final;
  void connect(std::span<const std::string> handles) final;
  void verify(Stream& stream, std::chrono::milliseconds patience) final;
  void all_reduce(const Matrix& in, const Matrix& out, Shots shots, Stream& stream) final;
  void all_reduce(const AddNorm& op, Shots shots, Stream& stream) final;
  void throw_if_failed() const final;
  bool beats_communicator(std::size_t bytes) const final;

 protected:
  // A rank's memory starts with the backend's signals, which start as zeros.
  static constexpr std::size_t kSignalBytes = 16 << 10;
  static constexpr std::size_t kStagingOffset = kSignalBytes;
  static constexpr std::size_t kSumsOffset = kStagingOffset + kAreaBytes;

  struct Piece {
    Matrix in;
    // A row for the sum of `in`, which is then one row too; or an operator whose branch is `in`.
    std::variant<Matrix, AddNorm> then;
    bool staged = false;
    Shots shots = Shots::kOne;  // Never kAuto.
    std::chrono::milliseconds patience{};
  };

  static std::size_t memory_bytes(const PeerOptions& options);
  MappedPeers(Device& device, const PeerOptions& options, PeerMemory memory);

  const PeerOptions& options() const { return own_handle_.options; }
  std::byte* own_memory() const { return own_.get(); }
  std::byte* memory_of(int rank) const { return all_[rank].get(); }

 private:
  static constexpr std::size_t kProbeOffset = kSumsOffset + kAreaBytes;
  static constexpr std::size_t kProbeBytes = 256 << 10;
  static constexpr std::size_t kRegisteredOffset = kProbeOffset + kProbeBytes;

  virtual std::string address() const = 0;
  // Prepares to reach all ranks, with the same result on each. Throws if any two are out of reach.
  virtual PeerLink survey(std::span<const PeerHandle> ranks) = 0;
  // The memory of a rank in another process.
  virtual PeerMemory map(const PeerHandle& peer) = 0;
  virtual void enqueue(const Piece& piece, Stream& stream) = 0;
  virtual std::optional<int> missing_rank() const = 0;

  PeerHandle checked_handle(const std::string& text, int rank) const;
  // The whole of a reduction of `in`, as one piece that lacks `then`.
  Piece plan(const Checker& checker, const Matrix& in, Shots shots) const;

  PeerMemory own_;
  PeerHandle own_handle_;
  Buffer host_probe_;            // Allocating in verify() could wait for another rank's kernel.
  std::vector<PeerMemory> all_;  // By rank, once connected.
  PeerLink link_ = PeerLink::kPcie;
};

}  // namespace weft
