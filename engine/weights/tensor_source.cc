#include "weft/engine/weights/tensor_source.h"

#include <algorithm>
#include <cstring>
#include <span>
#include <vector>

namespace weft {
namespace {

void copy_block(const Matrix& from, const Matrix& to) {
  std::vector<float> values(from.dtype == to.dtype ? 0 : from.cols);
  for (int r = 0; r < from.rows; ++r) {
    if (from.dtype == to.dtype) {
      std::memcpy(to.row(r), from.row(r), from.row_bytes());
    } else {
      to_floats(from.dtype, from.row(r), values);
      from_floats(values, to.dtype, to.row(r));
    }
  }
}

void transpose_block(const Matrix& from, const Matrix& to) {
  // Bands of a cache line or two, so that each line of the source is fetched once.
  constexpr int kBand = 32;
  float run[kBand];
  std::vector<float> band(static_cast<std::size_t>(kBand) * to.cols);
  for (int begin = 0; begin < to.rows; begin += kBand) {
    const int count = std::min(kBand, to.rows - begin);
    const Matrix columns = from.slice_cols({begin, begin + count});
    for (int c = 0; c < to.cols; ++c) {
      to_floats(from.dtype, columns.row(c), std::span(run, count));
      for (int r = 0; r < count; ++r) band[r * to.cols + c] = run[r];
    }
    for (int r = 0; r < count; ++r) {
      from_floats(std::span(band).subspan(r * to.cols, to.cols), to.dtype, to.row(begin + r));
    }
  }
}

}  // namespace

void TensorView::read(Range rows, Range cols, const Matrix& to) const {
  if (transposed) {
    transpose_block(stored.slice_rows(cols).slice_cols(rows), to);
  } else {
    copy_block(stored.slice_rows(rows).slice_cols(cols), to);
  }
}

}  // namespace weft
