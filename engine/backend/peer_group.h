// Weft's own all-reduce, among ranks that read each other's memory. For few rows it is faster than
// a Communicator's, and it can add, normalize and quantize in the same pass.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "weft/kernels/core/norm.h"

namespace weft {

class Stream;

struct PeerOptions {
  int rank = 0;
  int size = 1;
  std::size_t registered_bytes = 0;  // Equal on all ranks.
  int max_sms = 0;                   // As in GroupOptions.
  // How long a rank waits for another before it gives up.
  std::chrono::milliseconds patience{60'000};
};

enum class Shots : std::uint8_t {
  kAuto,  // By size and rank count.
  kOne,   // Every rank sums all rows: one exchange, of N - 1 times the rows.
  kTwo,   // Each sums a share and hands it round: two exchanges, of less than twice the rows.
};

// All ranks enqueue the same reductions in the same order, on streams of the same role, and never
// two at once. Sums are taken in float32 in rank order and rounded once, so all ranks get the same
// bits, by either Shots. A group must outlive its own work, but not the other ranks'.
class PeerGroup {
 public:
  virtual ~PeerGroup() = default;

  // Memory that the peers read where it lies. An input must have the same offset in it on every
  // rank, or else lie outside it on every rank; it is then staged, at the cost of a copy.
  virtual std::span<std::byte> registered() const = 0;

  // Set-up: every rank's opaque handle must reach every rank's connect(), in rank order. That does
  // not wait for the others, and throws, naming the cause, if a peer's memory is out of reach.
  virtual std::string handle() const = 0;
  virtual void connect(std::span<const std::string> handles) = 0;
  // On all ranks at once, after all have connected. Reduces known rows in each way, and throws if
  // the result is wrong or does not come within `patience`. The stream stays usable either way.
  virtual void verify(Stream& stream, std::chrono::milliseconds patience) = 0;

  // out = the sum of `in` over the ranks. `out` may be `in`. Once the stream has passed it, no peer
  // reads `in` any more.
  virtual void all_reduce(const Matrix& in, const Matrix& out, Shots shots, Stream& stream) = 0;
  // `op` on the sum of op.branch over the ranks. op.branch is left undefined.
  virtual void all_reduce(const AddNorm& op, Shots shots, Stream& stream) = 0;

  // Throws, naming the rank, if finished work gave up waiting for one. Its results are then wrong,
  // and so are all later ones. Any thread may call.
  virtual void throw_if_failed() const = 0;
  // Whether to expect a gain over the Communicator, for rows of so many bytes on these links.
  virtual bool beats_communicator(std::size_t bytes) const = 0;
};

}  // namespace weft
