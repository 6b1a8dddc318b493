// Scratch memory for activations, so that a step allocates nothing.
#pragma once

#include <cstddef>

#include "weft/engine/backend/device.h"

namespace weft {

// Hands out consecutive pieces of one buffer. The same calls after a reset give the same addresses,
// which is what a graph needs.
class Arena {
 public:
  Arena(Device& device, std::size_t bytes) : memory_(device.allocate(bytes)), capacity_(bytes) {}

  // What rows() takes.
  static std::size_t bytes_for(RowFormat format, int rows, int cols);

  Matrix matrix(DType dtype, int rows, int cols);
  // With the scales and zero points that the format needs.
  Rows rows(RowFormat format, int rows, int cols);
  void reset() { used_ = 0; }

 private:
  Buffer memory_;
  std::size_t capacity_;
  std::size_t used_ = 0;
};

}  // namespace weft
