#include "weft/engine/backend/arena.h"

#include <fmt/core.h>

#include <stdexcept>

namespace weft {
namespace {

std::size_t aligned_bytes(DType dtype, int rows, int cols) {
  const std::size_t bytes = Matrix::dense(nullptr, dtype, rows, cols).bytes();
  return (bytes + kBufferAlignment - 1) / kBufferAlignment * kBufferAlignment;
}

}  // namespace

std::size_t Arena::bytes_for(RowFormat format, int rows, int cols) {
  const std::size_t values = aligned_bytes(format.dtype, rows, cols);
  if (size_of(format.dtype) > 1) return values;
  return values + aligned_bytes(DType::kF32, rows, format.scaling.scales_per_row(cols)) +
         aligned_bytes(DType::kI32, rows, format.scaling.has_zeros() ? 1 : 0);
}

Matrix Arena::matrix(DType dtype, int rows, int cols) {
  const std::size_t bytes = aligned_bytes(dtype, rows, cols);
  if (bytes > capacity_ - used_) {
    throw std::logic_error(fmt::format("an arena of {} bytes, {} in use, cannot hold {} [{}, {}]",
                                       capacity_, used_, name_of(dtype), rows, cols));
  }
  const Matrix matrix = Matrix::dense(memory_.get() + used_, dtype, rows, cols);
  used_ += bytes;
  return matrix;
}

Rows Arena::rows(RowFormat format, int rows, int cols) {
  Rows result{.values = matrix(format.dtype, rows, cols), .scaling = format.scaling};
  if (size_of(format.dtype) > 1) return result;
  result.scales = static_cast<float*>(matrix(DType::kF32, rows, result.scales_per_row()).data);
  if (format.scaling.has_zeros()) {
    result.zeros = static_cast<std::int32_t*>(matrix(DType::kI32, rows, 1).data);
  }
  return result;
}

}  // namespace weft
