// The streams that work is spread over, and the one way in which a collective follows its GEMM.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "weft/engine/overlap/tactic.h"
#include "weft/engine/stage/stage.h"

namespace weft {

// An event that costs nothing when the stream that waits is the one that set it. Uncut work so has
// no events between its kernels, and each can start under the end of the one before.
class Marker {
 public:
  explicit Marker(Device& device) : event_(device.make_event()) {}

  // `shared` says whether another stream may wait.
  void set(Stream& stream, bool shared);
  void hold(Stream& stream) const;

 private:
  std::unique_ptr<Event> event_;
  const Stream* origin_ = nullptr;
};

class Streams {
 public:
  Streams(Device& device, int compute_streams);

  // All that `body` enqueues through the functions below forks from the caller's stream and joins
  // it again, so a graph can capture it. That stream is compute stream 0, and under an uncut tactic
  // the collective one too.
  void run(Stream& caller, const Tactic& tactic, const std::function<void()>& body);

  // Pieces of work are numbered, and dealt to the compute streams in turn.
  int lane_of(int index) const { return index % tactic_.compute_streams; }
  Stream& compute(int index);
  Stream& collective();
  GemmChoice gemm(bool beside_collective) const {
    return {tactic_.gemm, beside_collective ? tactic_.gemm_sms : 0};
  }

  // For each piece, numbered from `first`: produce(piece, index, stream) on a compute stream, and
  // then communicate(piece, index, stream) on the collective one, while the next is produced.
  void pipe(const auto& pieces, int first, const auto& produce, const auto& communicate) {
    for (int index = first; const auto& piece : pieces) {
      produce(piece, index, compute(index));
      order(compute(index), collective());
      communicate(piece, index++, collective());
    }
  }

  // Holds back what `later` gets from now on, until `earlier` has done what it has now.
  void order(Stream& earlier, Stream& later);

 private:
  struct Side {
    std::unique_ptr<Stream> stream;
    bool forked = false;
  };

  Stream& enter(Side& side);
  void join();

  Stream* caller_ = nullptr;
  Tactic tactic_;
  Marker fork_;
  Marker handover_;
  std::vector<Side> sides_;  // The collective stream, and then compute streams 1 and up.
};

}  // namespace weft
