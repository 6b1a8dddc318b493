// What joins one stage to the next: the reduction, the residual and the next stage's inputs.
#pragma once

#include <map>
#include <utility>
#include <vector>

#include "weft/engine/stage/stage.h"

namespace weft {

// Rows are those of the whole step, and every buffer gives a row the same place in every stage, so
// chunks that are in different stages never touch the same memory.
class Seam {
 public:
  Seam(Device& device, Communicator& group, const Pipeline& pipeline, int max_rows);

  // Where a tail writes.
  Matrix partial(Range rows) const { return partial_.slice_rows(rows); }
  // Enqueues all that follows the tail.
  void close(const SeamSpec& spec, Range rows, Stream& stream);
  // What close() leaves for the next stage.
  std::vector<Rows> outputs(const SeamSpec& spec, Range rows) const;

 private:
  Communicator& group_;
  std::map<std::pair<int, DType>, Rows> outputs_;  // By index and format.
  std::vector<Arena> memory_;
  Matrix partial_;
  Matrix residual_;
};

}  // namespace weft
