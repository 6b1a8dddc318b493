// What joins one stage to the next: the reduction, the residual and the next stage's inputs.
#pragma once

#include <map>
#include <tuple>
#include <vector>

#include "weft/engine/overlap/group.h"
#include "weft/engine/stage/stage.h"
#include "weft/engine/step/execution.h"

namespace weft {

// Rows are those of the whole step, and every buffer gives a row the same place in every stage, so
// chunks that are in different stages never touch the same memory.
class Seam {
 public:
  Seam(const Group& group, const Pipeline& pipeline, int max_rows);

  // If the peers have so much registered memory, tails write there and no copy is staged.
  static std::size_t partial_bytes(const Pipeline& pipeline, int max_rows, int ranks);

  // Before a step's first close(). Without `collectives` the results are wrong, and the time is
  // that of the rest. `residual` may be absent.
  void begin(Reduce reduce, bool collectives, const Matrix& residual, Stream& stream);
  // Where a tail writes.
  Matrix partial(Range rows) const { return partial_.slice_rows(rows); }
  // Enqueues all that follows the tail. A scatter leaves each rank only its share of the residual,
  // so a step must keep the same ranges of rows through all its stages.
  void close(const SeamSpec& spec, Range rows, Stream& stream);
  // What close() leaves for the next stage.
  std::vector<Rows> outputs(const SeamSpec& spec, Range rows) const;

 private:
  // Outputs share a buffer if they have the same index, dtype and arrays of scales and zero points.
  using BufferKey = std::tuple<int, DType, bool, bool>;
  static BufferKey key_of(int index, const RowFormat& format);

  AddNorm add_norm(const SeamSpec& spec, Range rows) const;
  void scatter(const SeamSpec& spec, Range rows, Stream& stream);

  Communicator& communicator_;
  PeerGroup* peers_;
  Reduce reduce_ = Reduce::kNccl;
  bool collectives_ = true;
  std::map<BufferKey, Rows> outputs_;
  std::vector<Arena> memory_;
  Matrix partial_;
  Matrix residual_;
};

}  // namespace weft
