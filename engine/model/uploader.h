// Moves one rank's shards from a checkpoint to its device.
#pragma once

#include <array>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "weft/engine/backend/arena.h"
#include "weft/engine/weights/sharding.h"
#include "weft/engine/weights/tensor_source.h"

namespace weft {

namespace cpu {
class ThreadPool;
}

struct Slice {
  TensorSpec tensor;
  Share rows{{0, tensor.rows}};
  Share cols{{0, tensor.cols}};
};

// Passes weights through two small buffers, so reading overlaps copying, and neither host nor
// device ever holds a whole matrix in another form than its last.
class Uploader {
 public:
  // Long enough for the copy engine's full speed, and short enough to stay in the host's L3 cache.
  static constexpr std::size_t kStagingBytes = 8 << 20;

  // What it uploads lives in `memory`.
  Uploader(Device& device, TensorSource& source, DType dtype, std::vector<Arena>& memory);
  ~Uploader();

  // Slices of equal width, one below the other, as `dtype` or in 8 bits with a scale per row.
  Rows matrix(std::span<const Slice> slices, DType format);
  // Slices of vectors, one after the other.
  Matrix vector(std::span<const Slice> slices);
  const float* floats(std::span<const float> values);
  // Floats that the host has worked on, and where it gets them: a vector's slice, with its padding.
  Matrix row(std::span<const float> values, DType dtype);
  std::vector<float> read_vector(const Slice& slice);
  // Whether two slices of equal shape hold the same values.
  bool equal(const Slice& a, const Slice& b);
  // Waits until all is on the device.
  void finish() { stream_->synchronize(); }

  // For other forms of weights.

  Stream& stream() { return *stream_; }
  Arena& allocate(std::size_t bytes) { return memory_.emplace_back(device_, bytes); }
  // Throws unless the tensor has its shape. Call it before that shape sizes an allocation.
  void check(const TensorSpec& tensor) { source_.open(tensor); }
  // Cuts `rows` into bands that fit a buffer even with `spare_rows` more, and start on panels.
  static std::vector<Range> bands(const std::string& name, int rows, std::size_t row_bytes,
                                  int spare_rows = 0);
  // Hands over each band of the slice's padded rows, as `dtype` in landing().
  void for_each_band(const Slice& slice, const std::function<void(Range, const Matrix&)>& use);
  // Deals the rows of `to` out to threads, since one alone fills a buffer at a fraction of the
  // speed of the link. `fill` must not throw.
  void fill_rows(const Matrix& to, const std::function<void(Range)>& fill);
  // Copies at most kStagingBytes, which `fill` writes, to the device.
  void send(void* to, std::size_t bytes, const std::function<void(std::byte*)>& fill);
  // Copies any amount, which need not outlive the call.
  void send(void* to, std::span<const std::byte> bytes);
  // kStagingBytes of device memory, for what the next operators read.
  std::byte* landing() { return landing_.get(); }
  // Further device memory for a band of 8-bit rows, until the next call.
  Rows scratch(DType dtype, int rows, int cols);

 private:
  struct Staging {
    Buffer memory;
    std::unique_ptr<Event> copied;
  };

  std::vector<Range> bands(const Slice& slice) const;
  std::byte* next_staging();
  Matrix band_at(void* memory, const Slice& slice, Range band) const;
  // Reads rows of the padded slice into host memory.
  Matrix read(const Slice& slice, Range band, std::byte* memory);
  Matrix send(void* to, const Slice& slice, Range band);

  Device& device_;
  TensorSource& source_;
  DType dtype_;
  std::vector<Arena>& memory_;
  std::unique_ptr<cpu::ThreadPool> readers_;
  std::array<Staging, 2> staging_;
  Buffer landing_;
  std::optional<Arena> scratch_;
  std::unique_ptr<Stream> stream_;
};

}  // namespace weft
