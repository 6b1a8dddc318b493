#include "weft/engine/model/uploader.h"

#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <thread>

#include "weft/kernels/cpu/thread_pool.h"

namespace weft {
namespace {

constexpr unsigned kMaxReaders = 8;
constexpr std::size_t kTaskBytes = 512 << 10;

}  // namespace

Uploader::Uploader(Device& device, TensorSource& source, DType dtype, std::vector<Arena>& memory)
    : device_(device),
      source_(source),
      dtype_(dtype),
      memory_(memory),
      readers_(std::make_unique<cpu::ThreadPool>(
          std::clamp(std::thread::hardware_concurrency(), 1U, kMaxReaders))),
      landing_(device.allocate(kStagingBytes)),
      stream_(device.make_stream(StreamRole::kCompute)) {
  for (Staging& each : staging_) each = {device.allocate_host(kStagingBytes), device.make_event()};
}

Uploader::~Uploader() = default;

Rows Uploader::matrix(std::span<const Slice> slices, DType format) {
  int rows = 0;
  for (const Slice& slice : slices) {
    check(slice.tensor);
    rows += slice.rows.padded;
  }
  const int cols = slices.front().cols.padded;
  const Rows whole = allocate(Arena::bytes_for(format, rows, cols)).rows(format, rows, cols);

  int first = 0;
  for (const Slice& slice : slices) {
    for (const Range band : bands(slice)) {
      const Rows to = whole.slice({first + band.begin, first + band.end});
      const Matrix landed = send(to.quantized() ? landing() : to.values.data, slice, band);
      if (to.quantized()) stream_->launch(Activate{.x = landed, .out = to});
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
  return static_cast<const float*>(row(values, DType::kF32).data);
}

Matrix Uploader::row(std::span<const float> values, DType dtype) {
  const auto count = static_cast<int>(values.size());
  const Matrix to = allocate(Arena::bytes_for(dtype, 1, count)).matrix(dtype, 1, count);
  std::vector<std::byte> bytes(to.bytes());
  if (count > 0) from_floats(values, dtype, bytes.data());
  send(to.data, bytes);
  return to;
}

std::vector<float> Uploader::read_vector(const Slice& slice) {
  const TensorView tensor = source_.open(slice.tensor);
  std::vector<float> values(slice.rows.padded);
  tensor.read(slice.rows.range, {0, 1},
              Matrix::dense(values.data(), DType::kF32, slice.rows.range.size(), 1));
  return values;
}

bool Uploader::equal(const Slice& a, const Slice& b) {
  return std::ranges::all_of(bands(a), [&](Range band) {
    const Matrix left = read(a, band, next_staging());
    return std::memcmp(left.data, read(b, band, next_staging()).data, left.bytes()) == 0;
  });
}

std::vector<Range> Uploader::bands(const std::string& name, int rows, std::size_t row_bytes,
                                   int spare_rows) {
  const int fit = static_cast<int>(kStagingBytes / std::max<std::size_t>(row_bytes, 1));
  const int height = (fit - spare_rows) / kPanelRows * kPanelRows;
  if (height <= 0) throw std::runtime_error(name + " has rows too long to load");
  std::vector<Range> bands;
  for (int begin = 0; begin < rows; begin += height) {
    bands.push_back({begin, std::min(begin + height, rows)});
  }
  return bands;
}

void Uploader::for_each_band(const Slice& slice,
                             const std::function<void(Range, const Matrix&)>& use) {
  for (const Range band : bands(slice)) use(band, send(landing(), slice, band));
}

void Uploader::fill_rows(const Matrix& to, const std::function<void(Range)>& fill) {
  const auto tasks = static_cast<int>(to.bytes() / kTaskBytes + 1);
  readers_->for_each(
      tasks, [&](int task) { fill({to.rows * task / tasks, to.rows * (task + 1) / tasks}); });
}

void Uploader::send(void* to, std::size_t bytes, const std::function<void(std::byte*)>& fill) {
  if (bytes > kStagingBytes) throw std::logic_error("a band does not fit the staging buffer");
  std::byte* staged = next_staging();
  fill(staged);
  stream_->copy(to, staged, bytes);
  stream_->record(*staging_.front().copied);
}

void Uploader::send(void* to, std::span<const std::byte> bytes) {
  for (std::size_t begin = 0; begin < bytes.size(); begin += kStagingBytes) {
    const auto part = bytes.subspan(begin, std::min(kStagingBytes, bytes.size() - begin));
    send(static_cast<std::byte*>(to) + begin, part.size(),
         [&](std::byte* staged) { std::ranges::copy(part, staged); });
  }
}

Rows Uploader::scratch(DType dtype, int rows, int cols) {
  if (!scratch_) scratch_.emplace(device_, kStagingBytes);
  scratch_->reset();
  return scratch_->rows(dtype, rows, cols);
}

std::vector<Range> Uploader::bands(const Slice& slice) const {
  return bands(slice.tensor.name, slice.rows.padded, band_at(nullptr, slice, {0, 1}).bytes());
}

std::byte* Uploader::next_staging() {
  std::swap(staging_.front(), staging_.back());
  staging_.front().copied->synchronize();
  return staging_.front().memory.get();
}

Matrix Uploader::band_at(void* memory, const Slice& slice, Range band) const {
  return Matrix::dense(memory, dtype_, band.size(), slice.cols.padded);
}

Matrix Uploader::read(const Slice& slice, Range band, std::byte* memory) {
  const Matrix staged = band_at(memory, slice, band);
  const Range rows = slice.rows.content_of(band);
  const Matrix content =
      staged.slice_rows({0, rows.size()}).slice_cols({0, slice.cols.range.size()});
  if (content.bytes() < staged.bytes()) std::memset(staged.data, 0, staged.bytes());
  const TensorView tensor = source_.open(slice.tensor);
  fill_rows(content, [&](Range part) {
    tensor.read({rows.begin + part.begin, rows.begin + part.end}, slice.cols.range,
                content.slice_rows(part));
  });
  return staged;
}

Matrix Uploader::send(void* to, const Slice& slice, Range band) {
  const Matrix landed = band_at(to, slice, band);
  send(to, landed.bytes(), [&](std::byte* staged) { read(slice, band, staged); });
  return landed;
}

}  // namespace weft
