// What joins one stage to the next: the reduction, the residual and the next stage's inputs.
#pragma once

#include <map>
#include <utility>
#include <vector>

#include "weft/engine/stage/stage.h"
#include "weft/engine/step/step.h"

namespace weft {

// Rows are those of the whole step, and every buffer gives a row the same place in every stage, so
// chunks that are in different stages never touch the same memory.
class Seam {
 public:
  Seam(Device& device, Communicator& group, const Pipeline& pipeline, int max_rows);

  // Where a tail writes.
  Matrix partial(Range rows) const { return partial_.slice_rows(rows); }
  // Enqueues all that follows the tail. A scatter leaves each rank only its share of the residual,
  // so a step must keep one `reduce` and the same ranges of rows through all its stages.
  void close(const SeamSpec& spec, Range rows, Reduce reduce, Stream& stream);
  // For timing what is left.
  void skip_collectives(bool skip) { skip_collectives_ = skip; }
  // What close() leaves for the next stage.
  std::vector<Rows> outputs(const SeamSpec& spec, Range rows) const;

 private:
  void add_norm(const SeamSpec& spec, Range rows, Stream& stream) const;
  void scatter(const SeamSpec& spec, Range rows, Stream& stream);

  Communicator& group_;
  bool skip_collectives_ = false;
  std::map<std::pair<int, DType>, Rows> outputs_;  // By index and format.
  std::vector<Arena> memory_;
  Matrix partial_;
  Matrix residual_;
};

}  // namespace weft
