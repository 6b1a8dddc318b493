// Moves one rank's shards from a checkpoint to its device, quantizing them there.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "weft/engine/backend/arena.h"
#include "weft/engine/weights/sharding.h"
#include "weft/engine/weights/tensor_source.h"

namespace weft {

struct Slice {
  TensorSpec tensor;
  Share rows{{0, tensor.rows}};
  Share cols{{0, tensor.cols}};
};

// Passes weights through two small buffers, so reading overlaps copying, and neither host nor
// device ever holds a whole unquantized matrix.
class Uploader {
 public:
  // What it uploads lives in `memory`.
  Uploader(Device& device, TensorSource& source, DType dtype, std::vector<Arena>& memory);

  // Slices of equal width, one below the other, as `dtype` or as int8 with a scale per row.
  Rows matrix(std::span<const Slice> slices, DType format);
  // Slices of vectors, one after the other.
  Matrix vector(std::span<const Slice> slices);
  const float* floats(std::span<const float> values);
  // Whether two slices of equal shape hold the same values.
  bool equal(const Slice& a, const Slice& b);
  // Waits until all is on the device.
  void finish() { stream_->synchronize(); }

 private:
  struct Staging {
    Buffer memory;
    std::unique_ptr<Event> copied;
  };

  Rows allocate(DType format, int rows, int cols);
  std::vector<Range> bands(const Slice& slice) const;
  // Reads rows of the padded slice into the next staging buffer.
  Matrix stage(const Slice& slice, Range band);

  Device& device_;
  TensorSource& source_;
  DType dtype_;
  std::vector<Arena>& memory_;
  std::array<Staging, 2> staging_;
  Buffer unquantized_;
  std::unique_ptr<Stream> stream_;
};

}  // namespace weft
