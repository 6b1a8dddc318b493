#include "weft/engine/model/uploader.h"

#include <algorithm>
#include <cstring>
#include <stdexcept>

namespace weft {
namespace {

// Long enough for the copy engine's full speed, and short enough to stay in the host's L3 cache.
constexpr std::size_t kStagingBytes = 8 << 20;

}  // namespace

Uploader::Uploader(Device& device, TensorSource& source, DType dtype, std::vector<Arena>& memory)
    : device_(device),
      source_(source),
      dtype_(dtype),
      memory_(memory),
      unquantized_(device.allocate(kStagingBytes)),
      stream_(device.make_stream(StreamRole::kCompute)) {
  for (Staging& each : staging_) each = {device.allocate_host(kStagingBytes), device.make_event()};
}

Rows Uploader::matrix(std::span<const Slice> slices, DType format) {
  int rows = 0;
  for (const Slice& slice : slices) {
    // Reads nothing, but a config that contradicts the tensor fails before it sizes an allocation.
    source_.read(slice.tensor, {}, {}, {});
    rows += slice.rows.padded;
  }
  const Rows whole = allocate(format, rows, slices.front().cols.padded);

  int first = 0;
  for (const Slice& slice : slices) {
    for (const Range band : bands(slice)) {
      Matrix staged = stage(slice, band);
      const Rows to = whole.slice({first + band.begin, first + band.end});
      void* landing = to.quantized() ? unquantized_.get() : to.values.data;
      stream_->copy(landing, staged.data, staged.bytes());
      stream_->record(*staging_.front().copied);
      staged.data = landing;
      if (to.quantized()) stream_->launch(Activate{.x = staged, .out = to});
    }
    first += slice.rows.padded;
  }
  return whole;
}

Matrix Uploader::vector(std::span<const Slice> slices) {
  const Matrix column = matrix(slices, dtype_).values;
  return Matrix::dense(column.data, dtype_, 1, column.rows);
}

const float* Uploader::floats(std::span<const float> values) {
  void* memory = allocate(DType::kF32, 1, static_cast<int>(values.size())).values.data;
  stream_->copy(memory, values.data(), values.size_bytes());
  finish();
  return static_cast<const float*>(memory);
}

bool Uploader::equal(const Slice& a, const Slice& b) {
  return std::ranges::all_of(bands(a), [&](Range band) {
    const Matrix left = stage(a, band);
    return std::memcmp(left.data, stage(b, band).data, left.bytes()) == 0;
  });
}

Rows Uploader::allocate(DType format, int rows, int cols) {
  return memory_.emplace_back(device_, Arena::bytes_for(format, rows, cols))
      .rows(format, rows, cols);
}

std::vector<Range> Uploader::bands(const Slice& slice) const {
  const auto height =
      static_cast<int>(kStagingBytes / size_of(dtype_) / std::max(slice.cols.padded, 1));
  if (height == 0) throw std::runtime_error(slice.tensor.name + " has rows too long to load");
  std::vector<Range> bands;
  for (int begin = 0; begin < slice.rows.padded; begin += height) {
    bands.push_back({begin, std::min(begin + height, slice.rows.padded)});
  }
  return bands;
}

Matrix Uploader::stage(const Slice& slice, Range band) {
  std::swap(staging_.front(), staging_.back());
  staging_.front().copied->synchronize();
  const Matrix staged =
      Matrix::dense(staging_.front().memory.get(), dtype_, band.size(), slice.cols.padded);
  const auto [begin, end] = slice.rows.range;
  const Range rows{std::min(begin + band.begin, end), std::min(begin + band.end, end)};
  const Matrix content =
      staged.slice_rows({0, rows.size()}).slice_cols({0, slice.cols.range.size()});
  if (content.bytes() < staged.bytes()) std::memset(staged.data, 0, staged.bytes());
  source_.read(slice.tensor, rows, slice.cols.range, content);
  return staged;
}

}  // namespace weft
